"""Run a graph that is not an agent of ours inside a run: under its budget, in its trace, and with an agent's result."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast, get_type_hints

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from pydantic import BaseModel, PydanticUserError, create_model

from wayline.engine.calls.chain import enter_in_ledger, journaled
from wayline.engine.calls.invoke import Adapter
from wayline.engine.calls.repeats import judge_repeat
from wayline.engine.calls.request import CallTool, ToolCall, log_call
from wayline.engine.model.setup import Setup
from wayline.engine.model.usage import watched
from wayline.engine.run import internals
from wayline.engine.run.child import Ending, answer_in, below_node, capped, run_child
from wayline.engine.run.entries import Reentered, Result, Traced
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.own_writes import WRITTEN
from wayline.engine.run.scope import Scope, chain
from wayline.engine.run.sync_async import TimeUp
from wayline.engine.run.withheld import error_text
from wayline.engine.tools.arguments import Arguments, ModelArguments
from wayline.engine.tools.policy import POLICY, ToolPolicy, own_policy, rules_in
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.nodes import inspection
from wayline.state.calls import ToolResult
from wayline.state.errors import AuthorError, WaylineError
from wayline.state.media import naming
from wayline.state.schema import ACCOUNTS
from wayline.state.trace import Record
from wayline.state.values import clip, plain

ANSWER_KEYS = ("answer", "output", "stop_reason", "stop_detail")
"""What every result has, whatever the graph returned."""
_LIMIT_REACHED = re.compile(r"Model call limits exceeded: |(?:Tool|'.+' tool) call limit reached: ")
"""What LangChain's middleware leaves as the last reply when it ends a run."""


class _Unfinished(GraphBubbleUp):
    """Carries an `Ending` past the tool chain, which stores no ending for a pause."""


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
            _check_graph(graph, name)

    def setups(self) -> list[Setup]:
        return inspection.setups_in(self.graph)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return (self.tool or self.graph).invoke(input, config, **kwargs)

    def task_input(self, task: str) -> dict[str, Any]:
        return {"task": task} if "task" in (self.inputs or ()) else {"messages": [HumanMessage(task)]}

    async def ask(self, scope: Scope, tool: Tool, args: dict[str, Any]) -> ToolResult:
        """Run the graph as a tool."""
        if self.takes_task:  # only our own agents can turn the name of a user's image or file back into it
            given = self.task_input(naming(args["task"], () if self.is_opaque else scope.run.given.names))
        elif self.tool:
            given = args
        else:
            given = {name: value for name, value in tool.arguments.received(args).items() if name in args}
        ending = await self.run(capped(scope, self.graph), given, tool.policy.timeout if self.tool else None)
        if self.tool and ending.error and tool.policy.safe_to_repeat and not isinstance(ending.error, OutOfBudget):
            raise ending.error  # for the tool chain to try again, as with any function
        return ending.as_tool_result(tool.name, may_have_acted=tool.may_write)

    async def run_as_step(self, scope: Scope, given: Any, *, stop_raises: bool) -> Ending:
        """Run the graph as a workflow's node. If it may write unseen, that is one call of a tool to the ledger.

        If a `Workflow` runs out of budget and the node's `stop_raises`, the call is left unfinished, as at a pause.
        """
        name, journal = str(self.name), scope.run.journal
        scope = below_node(scope)
        if not self.is_opaque:
            return await self.run(_with_own_ledger(scope), given)
        tool = Tool(name, "", Arguments({}), getattr(self.graph, POLICY, None) or ToolPolicy(), self)
        place, errors = f"{scope.key}|result", list[Exception | None]()

        async def run_graph(own: Scope, call: ToolCall) -> ToolResult:
            ending = await self.run(_with_own_ledger(own), given)
            if stop_raises and ending.result["stop_reason"] == "budget" and getattr(self.graph, "is_workflow", False):
                raise _Unfinished(ending)
            errors.append(ending.error)
            await journal.append(Result(key=place, value=[ending.result, ending.command]))
            return replace(ending.as_tool_result(name, may_have_acted=tool.may_write), command=None)

        call = ToolCall(name, name, _ledger_args(given), Toolbox({name: tool}))
        ended = journal.ending(scope.key) if internals.attempt_of(scope.config) > 1 else None
        if ended and ended.observation.status == "failed" and not tool.may_write:
            await journal.append(Reentered(key=scope.key))  # so that a `retry_policy` runs it again
        try:
            observation = await journaled(chain(judge_repeat, _logged, enter_in_ledger, end=run_graph), scope, call)
        except _Unfinished as left:
            return cast("Ending", left.args[0])
        entry = journal.get(Result, place)
        if entry is None or (observation.status == "done") != (entry.value[0]["stop_reason"] == "done"):
            return Ending.stopped("failed", observation.value)  # the repeat decision held it
        return Ending(entry.value[0], entry.value[1], next(iter(errors), None))

    async def run(self, scope: Scope, given: Any, timeout: float | None = None) -> Ending:
        """Run the graph, and turn its error into a stop. Pauses and Wayline's own errors pass through."""
        call_errors: list[BaseException | None] = []  # one for each of its model calls
        try:
            ending = await self._metered(scope, given, timeout, call_errors)
            if ending.command or ending.error:
                return ending
            _raise_what_it_hid(ending.result, call_errors)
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
        return Ending({"stop_reason": "done", "answer": ending.result} if self.tool else self._result(ending.result))

    def _result(self, returned: Any) -> dict[str, Any]:
        result = _as_result(returned)
        if self.must_answer and result["stop_reason"] == "done" and _is_blank(answer_in(result)):
            return {**result, **Ending.stopped("failed", "It ended without an answer.").result}
        return result

    async def _metered(
        self, scope: Scope, given: Any, timeout: float | None, call_errors: list[BaseException | None]
    ) -> Ending:
        """Run the graph with its model calls counted. Those from before a pause come from the journal."""
        journal, place = scope.run.journal, f"{scope.key}|calls"
        scope.records.extend(call for each in journal.entries(Traced, place) for call in cast("Any", each.records))
        own, trace = Scope(internals.sharing_listener(scope.config), scope.run), list[Record]()
        try:
            async with watched(own, "executor", call_errors.append) as inside:
                seconds = scope.run.meter.seconds_left(timeout) if self.is_opaque else None  # our agents watch the time
                return await run_child(replace(inside, records=trace), self.tool or self.graph, given, seconds)
        finally:
            scope.records.extend([*own.records, *trace])
            if own.records:
                await journal.append(Traced(key=place, records=[*own.records]))


def _with_own_ledger(scope: Scope) -> Scope:
    """Give a step its own ledger, as an agent has. A `finish` node would take the running step for an unknown write."""
    return scope.but(owner=scope.key) if scope.run.is_top_level else scope


async def _logged(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    scope.run.stop.check()
    log_call(scope, call)
    return await inner(scope, call)


def _ledger_args(given: Any) -> dict[str, Any]:
    """Return a graph's input as arguments for the ledger, with only the last message of a conversation."""
    args = dict(given) if isinstance(given, dict) else {"input": given}
    if isinstance(messages := args.get("messages"), list) and messages:
        args["messages"] = getattr(messages[-1], "text", messages[-1])
    return {name: plain(str(value) if isinstance(value, str) else value) for name, value in args.items()}


def _check_graph(graph: inspection.AnyGraph, name: str) -> None:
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
    """Raise a budget's refusal that the graph caught, or a model's error that it gave as its reply.

    `ModelRetryMiddleware` does the latter.
    """
    if refusal := next((error for error in call_errors if isinstance(error, OutOfBudget)), None):
        raise refusal
    is_conversation = isinstance(returned, dict) and "messages" in returned and "answer" not in returned
    if is_conversation and call_errors and isinstance(call_errors[-1], Exception):
        raise call_errors[-1]


def _is_blank(answer: object) -> bool:
    return answer is None or (isinstance(answer, str) and not answer.strip())


def _as_result(returned: Any) -> dict[str, Any]:
    """Give a graph's output the keys of an agent's result. The answer is `answer`, the last reply, or everything."""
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
    rest = {key: value for key, value in returned.items() if key not in (*ACCOUNTS, WRITTEN, "messages", "task")}
    is_mid_turn = last is not None and last.type == "ai"
    return {**result, "answer": rest if rest and not is_mid_turn else None}


def with_guests(tools: Toolbox, approved: Collection[str]) -> Toolbox:
    """Wrap each tool that is another's graph in a `Guest`, and refuse approvals that could not reach inside it.

    `approved` are the names in `approve=` and `interrupt_on`, with `*` for a rule that is asked about every call.
    """
    tools = tools.plus({name: _adapted(tool) for name, tool in tools.items()})
    below = [setup for tool in tools.values() for setup in getattr(tool.runs, "setups", list)()]
    for tool in (*tools.values(), *(tool for setup in below for tool in setup.tools.values())):
        if isinstance(tool.runs, Guest) and tool.runs.tool is None and tool.name not in approved:
            _check_reach(tool, tool.runs, approved, covers_all="*" in approved or bool(tools.approves_all))
    return tools


def _adapted(tool: Tool) -> Tool:
    if isinstance(tool.runs, BaseTool):
        graph = inspection.graph_behind(tool.runs)
        return replace(tool, runs=Guest(graph, tool.name, tool.runs)) if graph else tool
    if not isinstance(tool.runs, Pregel) or inspection.is_agent(tool.runs):
        return tool
    guest = Guest(tool.runs, tool.name)
    if guest.takes_task:
        return replace(tool, runs=guest)
    try:
        model = _arguments(tool.runs)
        names = {name: name for name in model.model_fields}
        return replace(tool, runs=guest, arguments=ModelArguments(model, model.model_json_schema(), names, None))
    except (PydanticUserError, TypeError) as error:
        raise AuthorError(
            f"The input of {tool.name!r} has no `task` and no `messages`, and cannot be shown to a model as it is. "
            "Give its StateGraph an input_schema of plain types, or use graph.as_tool(name=..., arg_types=...)."
        ) from error


def _arguments(graph: inspection.AnyGraph) -> type[BaseModel]:
    """Return a model of a graph's input. If that is its whole state, which holds results too, no key is required."""
    if (builder := getattr(graph, "builder", None)) is None:
        raise TypeError("it is not a StateGraph")
    schema: type = builder.input_schema
    if issubclass(schema, BaseModel):
        return schema
    required = () if schema is builder.state_schema else getattr(schema, "__required_keys__", ())
    fields: Any = {key: (hint, ... if key in required else None) for key, hint in get_type_hints(schema).items()}
    return create_model("Input", **fields)


def _check_reach(tool: Tool, guest: Guest, approved: Collection[str], *, covers_all: bool) -> None:
    fix = (
        f"To approve each call of the graph as a whole, add {tool.name!r} to approve. "
        "To approve its tools, give them to an agent from build_agent, or use HumanInTheLoopMiddleware in that graph."
    )
    for unseen in inspection.unseen_tools(guest.graph):
        if unseen.name in approved:
            raise AuthorError(f"{unseen.name!r} needs approval, which cannot reach it inside {tool.name!r}. {fix}")
    if covers_all and tool.may_write:
        raise AuthorError(
            f"An approval for every tool cannot reach what {tool.name!r} runs inside itself. {fix} "
            "If it changes nothing, give it ToolPolicy(read_only=True)."
        )
