"""The child run: one graph run inside another, under its journal, budget, trace and stop signal.

Subagents, agent steps, repairs, a team's members, a workflow's agents and guest graphs all go through `run_child`. The
child finds the run in its config, as does an agent that a node or a tool invokes by itself, and joins it in `start.py`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from langchain_core.runnables import Runnable
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command

from wayline.engine.run import internals
from wayline.engine.run.entries import Attachment
from wayline.engine.run.journal import Journal
from wayline.engine.run.live_state import update_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope, StopSignal
from wayline.engine.run.sync_async import within
from wayline.state.budget import DefaultBudget
from wayline.state.calls import ToolResult
from wayline.state.errors import AgentStopped, Failure
from wayline.state.media import names_in, naming
from wayline.state.trace import CallStatus, Observation, Record
from wayline.state.values import as_text


@dataclass(frozen=True)
class Ending:
    """How a child run ended."""

    result: Any
    """What the graph returned. An agent's result has `answer`, `output`, `stop_reason` and `stop_detail`."""
    command: Command[Any] | None = None
    """What it sent to the graph around it, instead of a result."""
    error: Exception | None = None

    @classmethod
    def stopped(cls, reason: str, detail: str, error: Exception | None = None) -> Self:
        notice = {"answer": f"There is no answer. {detail}", "has_answer": False, "output": None}
        return cls({**notice, "stop_reason": reason, "stop_detail": detail}, error=error)

    def as_tool_result(self, name: str, *, may_have_acted: bool = False, note: str = "") -> ToolResult:
        """Return what the child's caller is told. The `note` follows the reason for a stop."""
        if self.command:
            return ToolResult("done", "Done.", command=self.command)
        if self.result["stop_reason"] == "done":
            return ToolResult("done", answer_in(self.result))
        problem = f"{name} stopped short. {self.result['stop_detail']}{note}"
        if may_have_acted:
            problem += " What it did before that may have taken effect."
        status: CallStatus = "stopped" if isinstance(self.error, OutOfBudget) else "failed"
        return ToolResult(status, problem, failure=Failure.of(RuntimeError, problem, may_have_acted), error=self.error)


async def run_child(scope: Scope, graph: Runnable[Any, Any], given: Any, seconds: float | None = None) -> Ending:
    """Run a graph at this place in the run, and add its records to the scope's.

    A pause passes through, and so does an error, or `TimeUp` after `seconds`. The child then starts no further call.
    """
    stop = StopSignal(scope.run.stop)
    config = scope.but(stop=stop, child=graph).config
    try:
        returned = await within(seconds, partial(graph.invoke, given, config), partial(graph.ainvoke, given, config))
    except ParentCommand as sent:
        command = sent.args[0]
        scope.records.extend(getattr(command.update, "trace", []))
        return Ending({"stop_reason": "done"}, replace(command, graph=Command.PARENT, update=update_of(command)))
    except AgentStopped as error:
        scope.records.extend(_records(error.result))
        return Ending.stopped(str(error.result.get("stop_reason")), error.reason, error)
    except BaseException as error:
        if not isinstance(error, GraphBubbleUp):
            stop.set()
        raise
    scope.records.extend(_records(returned))
    return Ending(returned)


def capped(scope: Scope, graph: object) -> Scope:
    """Return the scope for a child that a given plan starts. If it has no budget of its own, it gets the default."""
    run = scope.run
    if not run.meter.is_for_plan or getattr(graph, "budget", None):
        return scope
    return scope.but(meter=run.journal.meter(f"{internals.meter_key(scope.config)}:child", DefaultBudget(), run.meter))


async def run_agent(scope: Scope, agent: Runnable[Any, Any], task: str, *, is_step: bool = True) -> Ending:
    """Give one of Wayline's agents a task, in a conversation of its own.

    It is shown the user's images and files. A step, unlike a subagent, also follows the caller's system messages.
    """
    given = scope.run.given
    asked = {"task": naming(task, given.names), "messages": list(given.system) if is_step else []}
    return await run_child(capped(scope, agent), agent, asked)


def answer_in(result: Mapping[str, Any]) -> Any:
    """Return an agent's typed output, or else its answer."""
    return result["answer"] if result.get("output") is None else result["output"]


def attachment_names(journal: Journal, trace: Iterable[object] | None = None) -> list[str]:
    """Return the names of the images and files that the run's tools have made, or only the calls in a `trace`."""
    names = [entry.key for entry in journal.entries(Attachment)]
    if trace is None or not names:
        return names
    given = {name for each in trace if isinstance(each, Observation) for name in names_in(as_text(each.value))}
    return [name for name in names if name in given]


def _records(result: object) -> list[Record]:
    """Return a result's trace. Another's graph may have a key of that name for its own ends."""
    trace = result.get("trace") if isinstance(result, dict) else None
    return [record for record in trace if isinstance(record, Record)] if isinstance(trace, list) else []
