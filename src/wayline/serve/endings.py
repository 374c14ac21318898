"""How a run ended, for clients that want only an answer: MCP's and OpenAI's."""

from dataclasses import dataclass, field
from typing import Any

from wayline.serve.database import Row
from wayline.serve.service import Service
from wayline.state.values import as_text

BOOKKEEPING = ("usage", "trace", "ledger")


@dataclass(frozen=True)
class Ending:
    reason: str
    """A stop reason, or `paused`, `cancelled` or `error`."""
    text: str
    """The answer if the reason is `done`, and otherwise why there is none."""
    usage: dict[str, Any] = field(default_factory=dict)


def questions_in(output: dict[str, Any]) -> str:
    """A paused run's questions as text. Their ids are left out, since only a person may decide them."""
    asked = [question["value"] for question in output["__interrupt__"]]
    return "; ".join(as_text(each.get("description", each) if isinstance(each, dict) else each) for each in asked)


async def ending_of(service: Service, run: Row) -> Ending:
    run = await service.store.run(run["thread"], run["id"])
    output = await service.store.output(run)
    output = output if isinstance(output, dict) else {"answer": output}
    if "__error__" in output:
        return Ending("error", output["__error__"]["message"])
    if "__interrupt__" in output:
        return Ending("paused", f"The agent waits for a person's decision. {questions_in(output)}")
    if run["status"] != "success":
        return Ending("cancelled", "The run was stopped before it had an answer.")
    if output.get("stop_reason") not in (None, "done"):
        return Ending(str(output["stop_reason"]), f"The agent stopped short. {output.get('stop_detail', '')}".strip())
    return Ending("done", _answer_in(output), usage if isinstance(usage := output.get("usage"), dict) else {})


def _answer_in(output: dict[str, Any]) -> str:
    if "stop_reason" in output and output.get("output") is not None:
        return as_text(output["output"])
    if "answer" in output:
        return as_text(output["answer"])
    messages = output.get("messages")
    if messages and isinstance(last := messages[-1], dict) and last.get("type") == "ai":
        content = last["content"]
        if isinstance(content, str):
            return content
        return "".join(each if isinstance(each, str) else each.get("text", "") for each in content)
    return as_text({key: value for key, value in output.items() if key not in BOOKKEEPING})
