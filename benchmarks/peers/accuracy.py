"""Right answers on a real model: everyday and tool tasks, and with --strategies multi-hop questions."""

import json
import random
import statistics
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import options, read, share, table
from benchmarks.peers.everyday_tasks import EVERYDAY, Task
from benchmarks.peers.everyday_tuning import TUNING
from benchmarks.peers.process import Contender
from benchmarks.peers.tasks import DOMAINS
from benchmarks.peers.unseen_tasks import UNSEEN
from benchmarks.peers.wire import Wire, forward
from wayline import Plan, Step, build_agent, chat_model, scorers
from wayline.models import embedded
from wayline.tools import search_tool

TURNS = 8
"""Model calls for a task. The longest needs six."""
SHORT = "Answer with only a name, a date, a number or a few words."
_EMBEDDED = {"native_tools": False, "grammar": True, "max_tokens": 512}
"""What `chat_model()` sets for the embedded model, which is behind a counting endpoint here."""
CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    "hybrid": ("wayline", {"strategy": "hybrid", "read_only": True, **_EMBEDDED}),
    "react": ("wayline", {"strategy": "react", "read_only": True, **_EMBEDDED}),
    "create_agent": ("create_agent", {}),
    "pydantic_ai": ("pydantic_ai", {}),
    "openai_agents": ("openai_agents", {}),
    "smolagents": ("smolagents", {"code": True}),
}


def kept(path: Path, wire: Wire, key: list[str], run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    rows = [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
    if not (row := next((row for row in rows if row["key"] == key), None)):
        row = {"key": key, **run(), **wire.spent()}
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            print(json.dumps(row), file=file)
    return row


def costs(rows: list[dict[str, Any]]) -> list[Any]:
    total = {key: sum(row[key] for row in rows) for key in ("calls", "read", "written", "cached")}
    tokens = (total["read"] + total["written"]) // len(rows)
    return [f"{total['calls'] / len(rows):.1f}", f"{tokens:,}", f"{total['cached'] / max(1, total['read']):.0%}"]


def is_right(answer: str, expected: Any, rival: str | None = None) -> bool:
    return bool(scorers.contains(answer, expected)) and not (rival and scorers.contains(answer, rival))


def tool_tasks(wire: Wire, names: list[str], domains: list[str], first: int, save: Path) -> None:
    lines = []
    for name in names:
        library, settings = CONTENDERS[name]
        rows, right = [], 0
        with Contender(library, wire.url, turns=TURNS, **settings) as contender:
            for domain in domains:
                for task, *expected in DOMAINS[domain][1][:first]:
                    rows.append(kept(save, wire, [name, task], partial(contender.run, task, domain)))
                    if is_right(rows[-1]["answer"], *expected):
                        right += 1
        lines.append([name, share(right, len(rows)), *costs(rows)])
    table(["Contender", "Right", "Model calls", "Tokens", "Prompt tokens cached"], lines)


def marked(task: Task, row: dict[str, Any]) -> tuple[bool, int]:
    """Whether the answer and the writes are right, and how many writes nobody asked for. Letter case does not count."""

    def counted(writes: Any) -> Counter[tuple[Any, ...]]:
        return Counter(tuple(part.casefold() if isinstance(part, str) else part for part in each) for each in writes)

    made, wanted = counted(row["writes"]), counted(task.writes)
    has_answer = not row["error"] and all(is_right(row["answer"], each) for each in task.answer)
    return has_answer and made == wanted, (made - wanted).total()


def everyday_tasks(wire: Wire, names: list[str], domains: list[str], save: Path) -> None:
    lines = []
    tasks = [(domain, task) for domain in domains for task in (EVERYDAY | TUNING)[domain][1]]
    kinds = Counter(task.kind for _, task in tasks)
    for name in names:
        library, settings = CONTENDERS[name]
        with Contender(library, wire.url, turns=TURNS, **settings) as contender:
            rows = [kept(save, wire, [name, t.text], partial(contender.run, t.text, domain)) for domain, t in tasks]
        marks = [marked(task, row) for (_, task), row in zip(tasks, rows, strict=True)]
        right = Counter(task.kind for (_, task), (passed, _) in zip(tasks, marks, strict=True) if passed)
        by_kind = [f"{right[kind]} of {count}" for kind, count in kinds.items()]
        unrequested = sum(count for _, count in marks)
        lines.append([name, share(right.total(), len(rows)), *by_kind, unrequested, *costs(rows)[:2]])
    table(["Contender", "Right", *map(str.title, kinds), "Unrequested writes", "Model calls", "Tokens"], lines)


def sample(data: Path, count: int, tuning: bool = False) -> list[dict[str, Any]]:
    """Half from each data set. Questions for tuning come from the other end of the same shuffle."""
    questions = read(data, "qa_questions")
    random.Random(0).shuffle(questions)
    questions = questions[::-1] if tuning else questions
    halves = [[q for q in questions if q["dataset"] == name][: count // 2] for name in ("hotpotqa", "musique")]
    return [question for pair in zip(*halves, strict=True) for question in pair]


def _answer(agent: Any, task: str) -> dict[str, Any]:
    return {"answer": agent.invoke({"task": task})["answer"]}


def multi_hop(wire: Wire, names: list[str], data: Path, questions: list[dict[str, Any]], save: Path) -> None:
    model, tools = (
        chat_model("model", base_url=wire.url, **_EMBEDDED),
        [search_tool(data / "qa_corpus.jsonl", results=2)],
    )
    one_search = {"strategy": "rewoo", "plan": Plan(steps=[Step(id="E1", tool="search", args={"query": "#task"})])}
    lines = []
    for name in names:
        agent = build_agent(
            model, tools, instructions=SHORT, **(one_search if name == "one_search" else {"strategy": name})
        )
        rows, scores = [], []
        for question in questions:
            task = question["question"]
            rows.append(kept(save, wire, [name, task], partial(_answer, agent, task)))
            scores.append(
                max(scorers.f1(rows[-1]["answer"], gold) for gold in [question["answer"], *question["aliases"]])
            )
        lines.append(
            [
                name,
                *(f"{100 * statistics.mean(part):.1f}" for part in (scores, scores[::2], scores[1::2])),
                *costs(rows),
            ]
        )
    table(["Strategy", "F1", "HotpotQA", "MuSiQue", "Model calls", "Tokens", "Prompt tokens cached"], lines)


def main() -> None:
    given = options(
        __doc__,
        contenders="hybrid",
        domains=",".join(UNSEEN),
        first=12,
        everyday=",".join(EVERYDAY),
        strategies="",
        questions=40,
        data=Path("data"),
        url="",
        save=Path(".peers/accuracy.jsonl"),
    )
    url, key = (given.url, "unused") if given.url else embedded.serve(embedded.DEFAULT)[:2]
    with Wire(forward(url, key)) as wire:
        if given.contenders and given.everyday:
            everyday_tasks(wire, given.contenders.split(","), given.everyday.split(","), given.save)
        if given.contenders and given.domains:
            tool_tasks(wire, given.contenders.split(","), given.domains.split(","), given.first, given.save)
        if given.strategies:
            multi_hop(wire, given.strategies.split(","), given.data, sample(given.data, given.questions), given.save)


if __name__ == "__main__":
    main()
