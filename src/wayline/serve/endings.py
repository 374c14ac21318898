"""How a run ended, for clients that want only an answer: MCP's and OpenAI's."""

from dataclasses import dataclass, field
from typing import Any

from wayline.serve.database import Row
from wayline.serve.service import Service
from wayline.serve.shapes import text_in
from wayline.state.values import as_text
from wayline.view.listing import question_text

BOOKKEEPING = ("usage", "trace", "ledger")


@dataclass(frozen=True)
class Ending:
    reason: str
    """A stop reason, or `paused`, `cancelled` or `error`."""
    text: str
    """The answer if the reason is `done`, and otherwise why there is none."""
    output: dict[str, Any] = field(default_factory=dict)


async def ending_of(service: Service, run: Row) -> Ending:
    """Wait for the run's end, and return how it ended."""
    output = await service.join(run)
    run = await service.store.run(run["thread"], run["id"])
    output = output if isinstance(output, dict) else {"answer": output}
    if "__error__" in output:
        return Ending("error", output["__error__"]["message"])
    if "__interrupt__" in output:
        asked = "; ".join(
            question_text(each["value"]) for each in output["__interrupt__"]
        )  # no ids: only a person decides
        return Ending("paused", f"The agent waits for a person's decision. {asked}")
    if run["status"] != "success":
        return Ending("cancelled", "The run was stopped before it had an answer.")
    if output.get("stop_reason") not in (None, "done"):
        said = f"The agent stopped short. {output.get('stop_detail', '')}".strip()
        return Ending(str(output["stop_reason"]), said, output)
    return Ending("done", _answer_in(output), output)


def _answer_in(output: dict[str, Any]) -> str:
    if "stop_reason" in output and output.get("output") is not None:
        return as_text(output["output"])
    if "answer" in output:
        return as_text(output["answer"])
    messages = output.get("messages")
    if messages and isinstance(last := messages[-1], dict) and last.get("type") == "ai":
        return text_in(last["content"])
    return as_text({key: value for key, value in output.items() if key not in BOOKKEEPING})
