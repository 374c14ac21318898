"""The child run: one graph run inside another, under its journal, budget, trace and stop signal.

Subagents, agent steps, repairs, a team's members, a workflow's agents and guest graphs all go through `run_child`. The
child finds the run in its config, as does an agent that a node or a tool invokes by itself, and joins it in `start.py`.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command

from wayline.engine.run import internals
from wayline.engine.run.entries import Attachment, Result
from wayline.engine.run.journal import FORMAT, Journal
from wayline.engine.run.live_state import update_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope, StopSignal
from wayline.engine.run.sync_async import within
from wayline.state.budget import DefaultBudget
from wayline.state.calls import ToolResult
from wayline.state.errors import AgentStopped, Failure
from wayline.state.media import names_in, naming
from wayline.state.processes import free_after_fork
from wayline.state.trace import CallStatus, Observation, Record
from wayline.state.values import as_text, digest

_NAMED = "__wayline_named"
"""The config key of the task whose node's name is in the run's path."""
_lock = free_after_fork(threading.Lock())


@dataclass(frozen=True)
class Ending:
    """How a child run ended."""

    result: Any
    """What the graph returned. An agent's result has `answer`, `output`, `stop_reason` and `stop_detail`."""
    command: Command[Any] | None = None
    """What it sent to the graph around it, instead of a result."""
    error: Exception | None = None
    graph: object = None
    """The graph that returned the result."""

    @classmethod
    def stopped(cls, reason: str, detail: str, error: Exception | None = None) -> Self:
        notice = {"answer": f"There is no answer. {detail}", "has_answer": False, "output": None}
        return cls({**notice, "stop_reason": reason, "stop_detail": detail}, error=error)

    def as_tool_result(self, name: str, *, may_have_acted: bool = False, note: str = "") -> ToolResult:
        """Return what the child's caller is told. The `note` follows the reason for a stop."""
        if self.command:
            return ToolResult("done", "Done.", command=self.command)
        if self.result["stop_reason"] == "done":
            return ToolResult("done", answer_in(self.result, self.graph))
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
    return Ending(returned, graph=graph)


def branch_label(name: str, which: object) -> str:
    """Return the part of a path for one of several branches of a node or a subagent."""
    return f"{name}[{which}]"


def without_branch(label: str) -> str:
    """Return the name of the node or the subagent in a part of a path."""
    return label.rpartition("[")[0] if label.endswith("]") and "[" in label[1:] else label


def below_node(scope: Scope) -> Scope:
    """Return the scope for the work of a workflow's node, whose path ends with its name: `check[2]` under a `Send`.

    The name is added once, so an agent that the node goes on to invoke has the same path.
    """
    about, task = scope.config["metadata"], internals.task_namespace(scope.config)
    if scope.config["configurable"].get(_NAMED) == task:
        return scope
    name = about["langgraph_node"]
    if internals.is_sent(scope.config) and _is_of_this_format(scope.run.journal):
        name = branch_label(name, about["langgraph_path"][1])
    return replace(scope, config=internals.patched(scope.config, {_NAMED: task})).but(path=(*scope.run.path, name))


def path_of_invoked(scope: Scope) -> tuple[str, ...]:
    """Return the path of an agent that a workflow's node runs. Any after the node's first may run beside that one."""
    *outer, label = below_node(scope).run.path
    return *outer, _numbered(label, scope.config) if _is_of_this_format(scope.run.journal) else label


def path_in_plain_graph(config: RunnableConfig) -> tuple[str, ...]:
    """Return the nodes of plain graphs around a run that tell it from the runs beside it. A lone run has none."""
    outer, about = internals.config_of_subgraph(config), config["metadata"]
    path, node = path_in_plain_graph(outer) if outer else (), about["langgraph_node"]
    label = _numbered(branch_label(node, about["langgraph_path"][1]) if internals.is_sent(config) else node, config)
    return (*path, label) if label != node or internals.runs_beside_a_graph(config) else path


def _numbered(label: str, config: RunnableConfig) -> str:
    """Return `check[1]` for a node's second graph, or `check[0.1]` if the node's own label is `check[0]`."""
    number = internals.namespace(config).rpartition("|")[2]  # LangGraph adds one for each graph but the first
    if not number.isdigit():
        return label
    return branch_label(label, number) if without_branch(label) == label else f"{label[:-1]}.{number}]"


async def subagent_label(scope: Scope, tool: str, call_id: str) -> str:
    """Return what a call adds to its subagent's path. That is the tool's name, for one call of it in each node's visit.

    Others may run beside that one, so they add their id too. The journal has which came first, for a resume.
    """
    journal = scope.run.journal
    if not _is_of_this_format(journal):
        return tool
    key = f"{scope.run.live.node}|first:{digest(scope.run.path, tool)[:16]}"
    with _lock:
        if is_first := (entry := journal.get(Result, key)) is None:
            journal.add(entry := Result(key=key, value=call_id))
    if is_first:
        await journal.store(entry)
    return tool if entry.value == call_id else branch_label(tool, call_id)


def _is_of_this_format(journal: Journal) -> bool:
    """Whether the run began in this format. An older one keeps its agents' paths, and its subagents' own state."""
    return journal.header is None or journal.header.format >= FORMAT


def capped(scope: Scope, graph: object) -> Scope:
    """Return the scope for a child that a given plan starts. If it has no budget of its own, it gets the default."""
    run = scope.run
    if not run.meter.is_for_plan or getattr(graph, "budget", None):
        return scope
    return scope.but(meter=run.journal.meter(f"{internals.meter_key(scope.config)}:child", DefaultBudget(), run.meter))


async def run_agent(scope: Scope, agent: Runnable[Any, Any], task: str, *, is_step: bool = True) -> Ending:
    """Give one of Wayline's agents a task, in a conversation of its own.

    It is shown the user's images and files. A step, unlike a subagent, also follows the caller's system messages.
    A subagent works on the caller's values of the state keys that both have.
    """
    given = scope.run.given
    asked = {"task": naming(task, given.names), "messages": list(given.system) if is_step else []}
    if not is_step and scope.run.state and _is_of_this_format(scope.run.journal):
        scope.run.state.lend_to(scope.key)
    return await run_child(capped(scope, agent), agent, asked)


def answer_in(result: Mapping[str, Any], graph: object = None) -> Any:
    """Return an agent's typed output, or else its answer. An output of None counts if the `graph` has a type for it."""
    has_output = result.get("output") is not None or output_type(graph, result) is not None
    return result["output"] if has_output else result["answer"]


def output_type(graph: Any, result: Mapping[str, Any]) -> Any:
    """Return the `output` type of the agent that gave a result, which in a team is the holder. None if it has none."""
    agent = graph.agents[result["holder"]] if getattr(graph, "is_team", False) and "holder" in result else graph
    return getattr(getattr(agent, "setup", None), "output", None)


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
