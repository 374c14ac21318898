"""Run a graph that is not an agent of ours inside a run: under its budget, in its trace, and with an agent's result."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command

from wayline.engine.calls.subagents import Adapter
from wayline.engine.model.foreign_calls import watched
from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.ledger import in_doubt
from wayline.engine.run.live_state import update_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import TimeUp, within
from wayline.engine.run.withheld import error_text
from wayline.engine.tools.policy import own_policy, rules_in
from wayline.engine.tools.tool import Tool
from wayline.nodes import inspection
from wayline.state.calls import ToolResult
from wayline.state.errors import AgentStopped, AuthorError, WaylineError
from wayline.state.media import naming
from wayline.state.schema import ACCOUNTS
from wayline.state.trace import CallStatus, ModelCall, Record
from wayline.state.values import clip

ANSWER_KEYS = ("answer", "output", "stop_reason", "stop_detail")
"""What every result has, whatever the graph returned."""
_LIMIT_REACHED = re.compile(r"Model call limits exceeded: |(?:Tool|'.+' tool) call limit reached: ")
"""What LangChain's middleware leaves as the last reply when it ends a run."""


@dataclass(frozen=True)
class Ending:
    result: dict[str, Any]
    command: Command[Any] | None = None
    """What it sent to the graph around it, instead of a result."""
    error: Exception | None = None

    @classmethod
    def stopped(cls, reason: str, detail: str, error: Exception | None = None) -> Self:
        answer = f"There is no answer. {detail}"
        return cls({"answer": answer, "output": None, "stop_reason": reason, "stop_detail": detail}, error=error)

    @classmethod
    def handed(cls, sent: ParentCommand) -> Self:
        return cls({"stop_reason": "done"}, replace(sent.args[0], graph=Command.PARENT, update=update_of(sent.args[0])))

    def as_tool_result(self, name: str, *, may_have_acted: bool) -> ToolResult:
        if self.command:
            return ToolResult("done", "Done.", command=self.command)
        if self.result["stop_reason"] == "done":
            return ToolResult("done", answer_in(self.result))
        problem = f"{name} stopped short. {self.result['stop_detail']}"
        if may_have_acted:
            problem += " What it did before that may have taken effect."
        status: CallStatus = "stopped" if isinstance(self.error, OutOfBudget) else "failed"
        return ToolResult(status, problem, may_have_acted=may_have_acted, error=self.error)


def answer_in(result: Mapping[str, Any]) -> Any:
    return result["answer"] if result.get("output") is None else result["output"]


class Guest(Adapter):
    """A `Workflow`, a `create_agent` or any other compiled graph. `as_tool` is the tool that LangChain made of it."""

    def __init__(
        self, graph: inspection.AnyGraph, name: str, as_tool: BaseTool | None = None, *, must_answer: bool = True
    ) -> None:
        self.graph, self.name, self.tool, self.must_answer = graph, name, as_tool, must_answer
        self.inputs = inspection.input_keys(graph)
        self.takes_task = as_tool is None and bool({"task", "messages"} & set(self.inputs or ()))
        self.is_opaque = as_tool is not None or inspection.is_opaque(graph)
        self.return_direct = bool(as_tool and as_tool.return_direct)
        if as_tool is None:
            _check(graph, name)

    def setups(self) -> list[Setup]:
        return inspection.setups_in(self.graph)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return (self.tool or self.graph).invoke(input, config, **kwargs)

    def task_input(self, task: str) -> dict[str, Any]:
        return {"task": task} if "task" in (self.inputs or ()) else {"messages": [HumanMessage(task)]}

    async def ask(self, scope: Scope, tool: Tool, args: dict[str, Any]) -> ToolResult:
        """As a tool. A model could word the same request anew, so after an unknown outcome no request is run."""
        ended = (line.write for line in scope.run.ledger.lines() if line.has_ended and line.write.tool == tool.name)
        if self.takes_task and not tool.may_try_again and in_doubt(ended):
            return ToolResult("failed", f"Not run: an earlier call of {tool.name} may have taken effect in part.")
        if self.takes_task:  # only our own agents can turn the name of a user's image or file back into it
            given = self.task_input(naming(args["task"], () if self.is_opaque else scope.run.given.names))
        elif self.tool:
            given = args
        else:
            given = {name: value for name, value in tool.arguments.received(args).items() if name in args}
        ending = await self.run(scope, given, tool.policy.timeout if self.tool else None)
        if self.tool and ending.error and tool.policy.safe_to_repeat and not isinstance(ending.error, OutOfBudget):
            raise ending.error  # for the tool chain to try again, as with any function
        return ending.as_tool_result(tool.name, may_have_acted=tool.may_write)

    async def run(self, scope: Scope, given: Any, timeout: float | None = None) -> Ending:
        """A pause passes through, and so do Wayline's own errors. Any other is a way to stop short."""
        call_errors: list[BaseException | None] = []  # one for each of its model calls
        try:
            returned = await self._metered(scope, given, timeout, call_errors)
            _raise_what_it_hid(returned, call_errors)
        except ParentCommand as sent:
            scope.records.extend(getattr(sent.args[0].update, "trace", []))
            return Ending.handed(sent)
        except AgentStopped as error:
            scope.records.extend(_records(error.result))
            return Ending.stopped(
                str(error.result.get("stop_reason")), str(error).partition(" To handle this")[0], error
            )
        except (GraphBubbleUp, WaylineError):
            raise
        except OutOfBudget as error:
            return Ending.stopped("budget", str(error), error)
        except TimeUp as error:
            if scope.run.meter.seconds_left() != 0:
                return Ending.stopped("failed", f"It gave no result within {timeout} seconds.", error)
            late = scope.run.meter.out_of_time()
            return Ending.stopped("budget", str(late), late)
        except Exception as error:
            return Ending.stopped("failed", f"It raised {await error_text(scope.run, error, 2000)}", error)
        scope.records.extend(_records(returned))
        return Ending({"stop_reason": "done", "answer": returned} if self.tool else self._result(returned))

    def _result(self, returned: Any) -> dict[str, Any]:
        result = _as_result(returned)
        if self.must_answer and result["stop_reason"] == "done" and _is_blank(answer_in(result)):
            return {**result, **Ending.stopped("failed", "It ended without an answer.").result}
        return result

    async def _metered(
        self, scope: Scope, given: Any, timeout: float | None, call_errors: list[BaseException | None]
    ) -> Any:
        """After a pause the graph goes on from its own checkpoint, so its calls so far come from the journal."""
        journal, prefix = scope.run.journal, f"calls:{scope.key}:"
        earlier = [entry["value"] for key, entry in list(journal.entries.items()) if key.startswith(prefix)]
        scope.records.extend(sorted((call for calls in earlier for call in calls), key=lambda call: call.at))
        own = Scope(internals.sharing_listener(scope.config), scope.run)
        limits = [seconds for seconds in (timeout, scope.run.meter.seconds_left()) if seconds is not None]
        runnable: Runnable[Any, Any] = self.tool or self.graph
        try:
            async with watched(own, "executor", call_errors.append) as inside:
                if scope.run.meter.pools and getattr(self.graph, "budget", None):
                    inside = inside.but(path=scope.run.path[:-1])  # a workflow in a workflow adds its own name
                return await within(
                    min(limits, default=None) if self.is_opaque else None,  # our own agents watch the time
                    partial(runnable.invoke, given, inside.config),
                    partial(runnable.ainvoke, given, inside.config),
                )
        finally:
            scope.records.extend(own.records)
            if calls := [record for record in own.records if isinstance(record, ModelCall)]:
                await journal.write(f"{prefix}{uuid.uuid4().hex}", {"value": calls})


def _check(graph: inspection.AnyGraph, name: str) -> None:
    if isinstance(graph.checkpointer, bool):
        raise AuthorError(
            f"{name!r} was compiled with checkpointer={graph.checkpointer}, but each of its tasks needs checkpoints "
            "of its own in the caller's thread. Compile it with no checkpointer."
        )
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise AuthorError(
            f"{name!r} has interrupt_before or interrupt_after, which ask no question that could be answered from "
            "outside it. Call interrupt() in the node instead."
        )
    for tool in inspection.unseen_tools(graph):
        policy = own_policy(tool)
        if policy and (policy.needs_approval is True or rules_in(policy.needs_approval)):
            raise AuthorError(
                f"The tool {tool.name!r} needs approval, but {name!r} runs it where no ToolPolicy holds. Give it to "
                "an agent from build_agent, or drop the policy and use HumanInTheLoopMiddleware in that graph."
            )


def _raise_what_it_hid(returned: object, call_errors: list[BaseException | None]) -> None:
    """A graph may catch the budget's refusal, or reply with a model's error as `ModelRetryMiddleware` does."""
    if refusal := next((error for error in call_errors if isinstance(error, OutOfBudget)), None):
        raise refusal
    is_conversation = isinstance(returned, dict) and "messages" in returned and "answer" not in returned
    if is_conversation and call_errors and isinstance(call_errors[-1], Exception):
        raise call_errors[-1]


def _is_blank(answer: object) -> bool:
    return answer is None or (isinstance(answer, str) and not answer.strip())


def _records(result: object) -> list[Record]:
    trace = result.get("trace") if isinstance(result, dict) else None
    return [record for record in trace if isinstance(record, Record)] if isinstance(trace, list) else []


def _as_result(returned: Any) -> dict[str, Any]:
    """The answer is its `answer`, or else its last message if that is a reply, or else all that it returned."""
    ended = {"output": None, "stop_reason": "done", "stop_detail": "The task was answered."}
    if not isinstance(returned, dict):
        return {**ended, "answer": returned}
    result = {**ended, **returned}
    if (typed := returned.get("structured_response")) is not None:
        result["output"] = typed
    if result["stop_reason"] not in ("budget", "loop", "failed"):  # it may have a key of that name for its own ends
        result["stop_reason"] = "done"
    if "answer" in returned:
        return result
    last = next(iter(convert_to_messages(cast("Any", returned.get("messages") or [])[-1:])), None)
    if last and (last.type == "tool" or (last.type == "ai" and not getattr(last, "tool_calls", None))):
        if getattr(last, "status", None) == "error":
            return {**result, **Ending.stopped("failed", f"It ended on an error: {clip(last.text, 300)}").result}
        if _LIMIT_REACHED.match(last.text):
            return {**result, **Ending.stopped("budget", last.text).result}
        return {**result, "answer": str(last.text)}
    rest = {key: value for key, value in returned.items() if key not in (*ACCOUNTS, "messages", "task")}
    is_mid_turn = last is not None and last.type == "ai"
    return {**result, "answer": rest if rest and not is_mid_turn else None}
