"""The two nodes of ReAct, `think` and `act`, and the turn that passes between them."""

import uuid
from collections import Counter
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from wayline.engine.calls.approval import refusal_in
from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.ledger_text import note_outcome
from wayline.engine.calls.order import run_in_order, was_skipped
from wayline.engine.calls.request import ToolCall
from wayline.engine.model.briefing import lessons_text, paragraphs
from wayline.engine.model.claude import binds_thinking
from wayline.engine.model.dialects.base import TurnRequest
from wayline.engine.model.dialects.protocols import dialect_for_turns
from wayline.engine.model.exchange import Reply, ToolRequest, Turn, stored_reply, text_of
from wayline.engine.model.findings import earlier_writes
from wayline.engine.model.prompts import CANNOT
from wayline.engine.model.setup import Setup
from wayline.engine.plans.answering import with_all_rows
from wayline.engine.run.branches import concurrency
from wayline.engine.run.scope import Scope
from wayline.engine.tools.catalog import declaration_size, finder, shown_so_far, signature_size
from wayline.engine.tools.results import READER, direct_answer, tool_message, with_reader
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.compaction import compacting
from wayline.nodes.conversation import with_id
from wayline.nodes.node import node_factory, stop
from wayline.state.calls import BY_MIDDLEWARE, ToolResult, unmade
from wayline.state.plan import SOLE_INPUT
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, Repair, Thought
from wayline.state.values import clip, digest, wire_name

MAX_MISTAKES = 3


@node_factory("model")
@compacting("executor")
async def think(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Ask the model what to do next. Outcomes: `call`, `answer`, `stop`, and under a router `stuck`."""
    messages, prompts, strategy = state["messages"], setup.prompts, setup.strategy
    tools = tools_to_send(setup, state, all_tools(setup, state), setup.instructions)
    manner = prompts.act if strategy.reasoning == "none" else prompts.react
    rules = [manner, prompts.step if setup.depth else "", lessons_text(state)]
    prompt = paragraphs(
        " ".join(filter(None, rules)), setup.output_rule("executor"), earlier_writes(scope.run, setup.tools)
    )
    request = setup.conversation_request("executor", prompt, messages)
    reply = await (setup.middleware.turn_wrapper or take_turn)(setup, scope, TurnRequest(request, tools, state))
    if not reply.tool_calls:
        answer = text_of(reply).strip()
        if setup.depth and answer.startswith(CANNOT):
            return {**stop("failed", answer.removeprefix(CANNOT).strip()), "answer": answer}
        return {"outcome": "answer", "answer": answer, "pending": reply}
    scope.run.show_answer("")
    turns = state["progress"].turns
    if setup.depth and turns >= strategy.step_turns:
        return stop("failed", f"The step was not done after {turns} rounds of tool calls.")
    if strategy.start == "route" and turns >= strategy.escalate_after:
        return {"outcome": "stuck", "setback": f"ReAct had no answer after {turns} rounds of tool calls."}
    return {"outcome": "call", "pending": reply}


@node_factory("tools")
async def act(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Run the reply's calls. Outcomes: `observe`, `answer`, `stop`, and under a router `stuck`."""
    message, progress = cast("AIMessage", state["pending"]), state["progress"]
    earlier = [m for m in state["messages"][progress.first_message :] if m.type == "tool"]
    held = Counter(m.response_metadata["held"] for m in earlier if "held" in m.response_metadata)
    observations = await _run_calls(setup, scope, message, tools_to_run(setup, state), held)
    results = [tool_message(setup.tools, observation, len(observations)) for observation in observations]
    for result, observation in zip(results, observations, strict=True):
        note_outcome(result, observation)

    fingerprints = {result.response_metadata["fingerprint"] for result in results}
    nothing_new = fingerprints <= {result.response_metadata.get("fingerprint") for result in earlier}
    progress = progress.but(
        turns=progress.turns + 1,
        repeats=progress.repeats + 1 if nothing_new else 0,
        mistakes=progress.mistakes + 1 if all(o.status == "invalid" or was_skipped(o) for o in observations) else 0,
    )
    limit = setup.strategy.max_repeats
    if nothing_new and limit:
        results[-1].content = f"{results[-1].content}\n[{setup.prompts.repeating}]"
        scope.log(Repair(text="Warned the model that it is repeating itself."))

    update: AgentState = {"messages": [message, *results], "pending": None, "progress": progress, "outcome": "observe"}
    if stopped := next((o for o in observations if o.status == "stopped"), None):
        return {**update, **stop("budget", stopped.value)}
    if refusal := refusal_in(scope.records):
        return {**update, **stop("failed", refusal)}
    if (answer := direct_answer(setup.tools, observations)) is not None:
        return {**update, "outcome": "answer", "answer": await with_all_rows(setup, scope, answer)}
    if limit and progress.repeats >= limit and fingerprints <= _since_last_change(earlier):
        detail = f"The model kept repeating calls that gave nothing new, last of all {observations[-1].tool}."
        ending: AgentState = (
            {"outcome": "stuck", "setback": detail} if setup.strategy.start == "route" else stop("loop", detail)
        )
        return {**update, **ending}
    if progress.mistakes >= MAX_MISTAKES:
        last = [o for o in observations if not was_skipped(o)][-1]
        detail = f"The model made invalid calls {MAX_MISTAKES} times in a row. {clip(last.value, 300)}"
        return {**update, **stop("failed", detail)}
    return update


def _since_last_change(results: list[ToolMessage]) -> set[str]:
    """Return the results' fingerprints since the last new call that may have written. Older results may be stale."""
    ever: set[str] = set()
    since: set[str] = set()
    for result in results:
        notes = result.response_metadata
        fingerprint = notes.get("fingerprint", "")
        may_have_written = result.status == "success" and not (notes.get("read_only") or notes.get("held"))
        if may_have_written and fingerprint not in ever:
            since.clear()
        ever.add(fingerprint)
        since.add(fingerprint)
    return since


async def _run_calls(
    setup: Setup, scope: Scope, message: AIMessage, tools: Toolbox, held: Counter[str]
) -> list[Observation]:
    """Run a reply's calls. Those that a hook has answered hold up no other, since the hook saw them all."""
    problems, answered = (message.response_metadata.get(note, {}) for note in (PROBLEMS, ANSWERED))
    calls: list[ToolCall] = []
    ended: dict[str, Observation] = {}
    for asked in message.tool_calls:
        id, name, args = str(asked["id"]), asked["name"], asked["args"]
        if id in answered and id not in problems:
            ended[id] = scope.log(_answered_by_hook(ToolCall(id, name, args, tools), answered[id]))
        else:
            times_held = held[digest(tool.name, tool.bind(args))] if held and (tool := tools.find(name)) else 0
            calls.append(ToolCall(id, name, args, tools, times_held=times_held, is_by_react=True))

    async def make(call: ToolCall) -> Observation:
        if problem := problems.get(call.id):
            return scope.log(Observation(id=call.id, tool=call.name, args={}, status="invalid", value=problem))
        return await call_tool(scope.branch(call.id), call)

    if len(calls) == 1:
        ended[calls[0].id] = await make(calls[0])
    else:
        ended |= await run_in_order(calls, concurrency(scope.config, setup.concurrency), make)
    return [ended[id] for id in dict.fromkeys(str(asked["id"]) for asked in message.tool_calls)]


def _answered_by_hook(call: ToolCall, said: dict[str, Any]) -> Observation:
    result = ToolResult("rejected" if said["status"] == "error" else "done", said["content"], decision=BY_MIDDLEWARE)
    tool = call.tools.find(call.name)
    if result.status == "done" and tool and not tool.policy.read_only:
        result = unmade(tool.name, result)
    ending: dict[str, Any] = {"status": result.status, "decision": result.decision, "failure": result.failure}
    return Observation(id=call.id, tool=call.name, args=call.args, value=result.value, **ending)


PROBLEMS, ANSWERED = "problems", "answered"
"""Notes on a reply, by the ids of its calls: why one cannot be run, and what middleware said in place of running it."""
WITHHELD = "withheld"
"""A note on a reply that searches for tools: those that middleware kept from its request."""


async def take_turn(setup: Setup, scope: Scope, asked: TurnRequest) -> AIMessage:
    """Ask the model for one turn. Under any protocol the reply has `tool_calls`, or else its text is the answer."""
    turn, reply = await dialect_for_turns(setup).turn(scope, asked)
    for text in turn.repairs:
        scope.log(Repair(text=text))
    if turn.thought and setup.strategy.reasoning != "none":
        scope.log(Thought(text=turn.thought))
    if not turn.calls:
        return stored_reply(reply, turn.answer, thought=turn.thought)
    return _call_message(scope, turn, reply, asked.tools, asked.state["messages"])


def _call_message(scope: Scope, turn: Turn, reply: Reply, tools: Toolbox, history: list[AnyMessage]) -> AIMessage:
    """Give each call an id that no other has, so that nothing keyed by id can mix two up."""
    used = {message.tool_call_id for message in history if message.type == "tool"}
    calls, problems = [], {}
    for call in turn.calls:
        id, is_native = call.id, any(call is native for native in reply.calls)
        if not id or id in used:
            id = new_call_id()
            if is_native:
                scope.log(Repair(text=f"Gave a call of {call.name} a new id, since its own was missing or in use."))
        used.add(id)
        name, args = _named_arguments(call, tools)
        if not is_native and name in tools:  # a provider's own call goes back as it came
            args = tools[name].bind(args)
        calls.append({"id": id, "name": wire_name(name), "args": args})
        if call.problem:
            problems[id] = call.problem
    message = stored_reply(reply, turn.thought, calls, problems=problems)
    message.id = None if message.id and any(earlier.id == message.id for earlier in history) else message.id
    return with_id(message)


def new_call_id() -> str:
    return uuid.uuid4().hex[:9]  # nine letters and digits suit the strictest provider


def _named_arguments(call: ToolRequest, tools: Toolbox) -> tuple[str, dict[str, Any]]:
    if (tool := tools.find(call.name)) is None:
        return call.name, {SOLE_INPUT: call.positional, **call.args} if call.positional else call.args
    names = list(tool.parameters)[: len(call.positional)]
    if len(names) < len(call.positional) or set(names) & set(call.args):
        call.problem = f"The call was not run: it has too many arguments for {tool.signature}"
    return tool.name, {**dict(zip(names, call.positional, strict=False)), **call.args}


def all_tools(setup: Setup, state: AgentState) -> Toolbox:
    """Return the tools with `read_result`. Claude has it from the start: a tool added mid-run voids its thinking."""
    return with_reader(setup.tools, state["messages"], from_the_start=binds_thinking(setup.model_for("executor")))


def tools_to_send(setup: Setup, state: AgentState, allowed: Toolbox, instructions: str | None) -> Toolbox:
    """Return the tools to list. Of many, those are a search tool, what it found, and any that middleware added."""
    if setup.catalog is None or (catalog := setup.catalog.among(allowed)).is_small:
        return allowed
    size = signature_size if setup.protocol == "text" else declaration_size
    found = shown_so_far(catalog, state["messages"], instructions, size)
    search = finder(catalog, f"{setup.prompts.search_tools} {found.others}".strip())
    from_the_start = [READER] if binds_thinking(setup.model_for("executor")) else []
    added = [name for name in allowed if name not in catalog.tools and name != READER]
    return allowed.plus({search.name: search}).only([search.name, *from_the_start, *added, *found.shown])


def tools_to_run(setup: Setup, state: AgentState) -> Toolbox:
    """Return the tools that may run, sent or not. Their search does not find what middleware withheld."""
    tools, pending = all_tools(setup, state), state.get("pending")
    if setup.catalog is None:
        return tools
    withheld = pending.response_metadata.get(WITHHELD, ()) if pending else ()
    search = finder(setup.catalog.among(setup.tools.keys() - set(withheld)))
    return tools.plus({search.name: search})
