"""Replay recorded ReAct episodes through the real graph, with the loop guard off and on."""

from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import StructuredTool

from benchmarks.common import options, read, table
from wayline import Budget, Strategy, build_agent
from wayline.testing import ScriptedModel

FILES = ("react_fever", "react_hotpot_base", "react_hotpot_reflexion")


class Replayer:
    """One agent, whose model and tools give back what the current episode recorded."""

    def __init__(self, guard: bool) -> None:
        self.turns: list[Any] = []
        self.used = 0
        self.calls: dict[int, tuple[str, str]] = {}
        tools = [
            StructuredTool.from_function(self._tool(name), name=name, description=name)
            for name in ("Search", "Lookup", "Compare")
        ]
        strategy = Strategy.named("react") if guard else Strategy.named("react", max_repeats=None)
        self.model = ScriptedModel(self._reply)
        self.agent = build_agent(self.model, tools, strategy=strategy, protocol="text", budget=Budget(model_calls=50))

    def _tool(self, name: str) -> Any:
        def tool(query: str) -> str:
            self.calls[self.used - 1] = name, query
            return str(self.turns[self.used - 1]["observation"])

        return tool

    def _reply(self, messages: list[BaseMessage]) -> str:
        if self.used == len(self.turns) or "stopped early" in messages[0].text:
            return "Final Answer: (the recording ends)"
        self.used += 1
        return str(self.turns[self.used - 1]["raw"])

    def replay(self, episode: dict[str, Any]) -> Any:
        self.turns, self.used, self.calls = episode["turns"], 0, {}
        self.model.requests.clear()
        return self.agent.invoke({"task": episode["question"]})


def main() -> None:
    given = options(__doc__, data=Path("../shared/data"))
    episodes = [episode for name in FILES for episode in read(given.data, name)]
    replayer, rows = Replayer(guard=True), []
    groups = {
        "right": [e for e in episodes if e["correct"]],
        "wrong, finished": [e for e in episodes if not e["correct"] and not e["halted"]],
        "hit their step limit": [e for e in episodes if not e["correct"] and e["halted"]],
    }
    for name, group in groups.items():
        stopped = saved = 0
        for episode in group:
            if replayer.replay(episode)["stop_reason"] == "loop":
                stopped, saved = stopped + 1, saved + len(episode["turns"]) - replayer.used
        rows.append([name, len(group), stopped, sum(len(e["turns"]) for e in group), saved])
    table(["Episodes", "Count", "Stopped by the guard", "Recorded turns", "Turns saved"], rows)


if __name__ == "__main__":
    main()
