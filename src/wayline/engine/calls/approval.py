"""Ask a person about one call, in the shapes of LangChain's human-in-the-loop middleware (`per_call`)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from wayline.engine.calls.by_reference import as_given
from wayline.engine.calls.ledger_text import as_ran, summary
from wayline.engine.calls.repeats import declined, judge_repeat
from wayline.engine.calls.request import CallTool, ToolCall, log_call
from wayline.engine.run import clock, internals
from wayline.engine.run.entries import Answer, Declined, Question, WeakModel
from wayline.engine.run.ledger import Line
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import call_function
from wayline.engine.run.waits import pause
from wayline.engine.run.withheld import error_text
from wayline.state.calls import ProposedCall, ToolResult, is_tool_decision
from wayline.state.errors import ApprovalExpired, Failure
from wayline.state.media import PREFIX
from wayline.state.tables import references_in
from wayline.state.trace import Observation, Record
from wayline.state.values import as_text, call_text, plain

_TEXT = {"type": "string"}
_WEAK = "A model that is too small to be trusted with a write has had a say in this run."


def decision_schema(forms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the JSON schema of a decision, `{"type": ...}`. `forms` gives what else each type needs."""
    rules = [{"if": {"properties": {"type": {"const": name}}}, "then": form} for name, form in forms.items() if form]
    properties = {"type": {"enum": list(forms)}, "message": _TEXT}
    return {"type": "object", "required": ["type"], "properties": properties, "allOf": rules}


class NoApprover(PermissionError):
    """The class of the failure of a write that needed a person, in a run that cannot pause for one."""


async def approve(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Pause for a person if the call needs one. What they approve is the arguments that run."""
    run = scope.run
    is_needed, remark = (True, "") if call.name in run.approve else await _by_rules(scope, call)
    is_doubted = call.may_write and call.name not in run.trusted and run.journal.get(WeakModel) is not None
    if not (is_needed or is_doubted or call.must_ask or _was_put_to_a_person(scope)):
        return await inner(scope, call)
    if is_doubted and run.journal.saver is None:
        log_call(scope, call)
        return _refused(call.name)
    why = [remark, call.must_ask, _WEAK if is_doubted and not is_needed else ""]
    answer = await _ask(scope, call, "".join(f"\n{reason}" for reason in why if reason))
    if answer.is_timeout:
        log_call(scope, call)
        problem = f"{call.name} was not run, since nobody approved it in time."
        return ToolResult("rejected", problem, failure=Failure.of(ApprovalExpired, problem))
    decision = answer.value
    if decision["type"] == "approve":
        return replace(await inner(scope, call), decision="approve")
    if decision["type"] == "edit":
        edited = call.edited(plain(decision["edited_action"]["args"]))
        return replace(await judge_repeat(inner, scope, edited), decision="edit")
    await run.journal.append(Declined(key=call.tool.fingerprint(call.args), decision=decision))
    log_call(scope, call)
    return declined(decision)


def _was_put_to_a_person(scope: Scope) -> bool:
    """Whether the call has paused here before. The decision then holds, even if a deploy has dropped the approval."""
    question = scope.run.journal.get(Question, internals.interrupt_id(scope.key, 0))
    return question is not None and is_tool_decision(question.schema)


def _refused(tool: str) -> ToolResult:
    problem = (
        f"{tool} was not run. {_WEAK} Without a checkpointer, nobody can be asked. If the tool changes nothing, mark "
        f"it ToolPolicy(read_only=True). Otherwise add a checkpointer, or pass approve={{{tool!r}: False}}."
    )
    return ToolResult("rejected", problem, failure=Failure.of(NoApprover, problem))


def refusal_in(records: Iterable[Record]) -> str:
    """Return why a write was refused for want of a person to ask, if one was. No further try could change that."""
    failures = (record.failure for record in records if isinstance(record, Observation) and record.failure)
    return next((failure.message for failure in failures if failure.is_a(NoApprover)), "")


async def _by_rules(scope: Scope, call: ToolCall) -> tuple[bool, str]:
    """Return whether the rules ask for approval, and a remark. A rule that raises asks, as does one that asked once."""
    if call.tool.is_internal or not (rules := scope.run.rules_for(call.name)):
        return False, ""
    if scope.has_asked:
        return True, ""
    context, state = internals.runtime(scope.config).context, scope.run.live.values()
    for rule in rules:
        try:
            args = call.tool.arguments.received(await as_given(call, scope.run.journal))
            if await call_function(rule, ProposedCall(call.id, call.name, args, context, state)):
                return True, ""
        except Exception as error:
            return True, f"The rule for approval raised {await error_text(scope.run, error, 200)}"
    return False, ""


async def _ask(scope: Scope, call: ToolCall, remark: str) -> Answer:
    """Pause until a person has decided on the call, or its approval has expired."""
    tool, args = call.tool, call.args
    by_name = {name: True for name, value in args.items() if PREFIX in str(value)}  # any value: the tool checks it
    shown = {**tool.schema, "properties": tool.parameters | by_name} if by_name else tool.schema
    action = {
        "type": "object",
        "required": ["name", "args"],
        "properties": {"name": {"const": tool.name}, "args": {"additionalProperties": False, **shown}},
    }
    edit = {"required": ["edited_action"], "properties": {"edited_action": action}}
    schema = decision_schema({"approve": {}, "edit": edit, "reject": {}, "respond": {"required": ["message"]}})
    description = f"Approval is needed for {call_text(tool.name, args)}{remark}"
    description += "".join(f"\n{as_text(table)}" for table in references_in(args))
    if made := scope.run.ledger.described(tool.name, _made_so_far):
        description += f"\n{made}"
    question = {
        "type": "tool_approval",
        "tool_call_id": call.id,
        "name": tool.name,
        "args": args,
        "description": description,
    }
    seconds = tool.policy.approval_seconds
    return await pause(scope, question, schema, None if seconds is None else clock.now() + seconds)


def _made_so_far(lines: list[Line]) -> str:
    """Describe a tool's earlier writes. A question is read later, so of a running call it says only that it began."""
    ended = summary([line.write for line in lines if line.has_ended])
    under_way = [as_ran(line.write) for line in lines if not line.has_ended]
    if not under_way:
        return ended
    return "\n".join([ended, "Calls that had started, and not yet ended, when this one came up:", *under_way]).strip()
