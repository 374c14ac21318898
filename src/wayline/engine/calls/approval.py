"""Ask a person about one call, in the shapes of LangChain's human-in-the-loop middleware (`per_call`)."""

from dataclasses import replace
from typing import Any

from wayline.engine.calls.ledger_text import as_ran, summary
from wayline.engine.calls.request import CallTool, ToolCall, announce
from wayline.engine.run import internals
from wayline.engine.run.branches import was_made_on_another_branch
from wayline.engine.run.durable import ask_person
from wayline.engine.run.ledger import Line
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import call_function
from wayline.engine.run.withheld import error_text
from wayline.state.calls import ProposedCall, ToolResult
from wayline.state.plain_data import plain
from wayline.state.values import call_text, clip, digest

_TEXT = {"type": "string"}


def decision_schema(forms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The JSON schema of `{"type": ...}`, where `forms` gives what else each type needs."""
    rules = [{"if": {"properties": {"type": {"const": name}}}, "then": form} for name, form in forms.items() if form]
    properties = {"type": {"enum": list(forms)}, "message": _TEXT}
    return {"type": "object", "required": ["type"], "properties": properties, "allOf": rules}


async def approve(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """A person approves the arguments that run."""
    is_needed, remark = (True, "") if call.name in scope.run.approve else await _by_rules(scope, call)
    if call.may_write and was_made_on_another_branch(scope.run.journal, call.name, call.args):
        is_needed, remark = True, f"{remark}\nThis call was already made on another branch of the thread."
    if earlier := _earlier_decision(scope, call):
        is_needed, remark = True, f"{remark}\n{earlier}"
    if not is_needed:
        return await inner(scope, call)
    decision = await _decide(scope, call, remark)
    kind, message = decision["type"], decision.get("message", "")
    if kind == "edit":
        call = call.edited(plain(decision["edited_action"]["args"]))
    if kind in ("approve", "edit"):
        return replace(await inner(scope, call), decision=kind)
    announce(scope, call)
    if kind == "respond":
        return ToolResult("done", message, decision=kind)
    return ToolResult("rejected", f"A person rejected this call. Do not try it again. {message}", decision=kind)


def _earlier_decision(scope: Scope, call: ToolCall) -> str:
    """What a person did instead of approving this call. It never runs unasked after that, whatever a rule now says."""
    entries = scope.run.journal.entries
    if entry := entries.get(_refusal_key(call)) or entries.get(_rejection_key(call)):
        did = "rejected it" if entry["value"]["type"] == "reject" else "answered in its place"
        message = clip(entry["value"].get("message", ""), 300)
        return f"This call was asked for before, and was not run: a person {did}. {message}".strip()
    if edits := scope.run.ledger.edits_of(call.name, call.args):
        changed = clip(call_text(edits[-1].tool, edits[-1].args), 1000)
        return f"This call was asked for before, and a person changed it to {changed}."
    return ""


def _rejection_key(call: ToolCall) -> str:
    """In the journal: the rejection of a call with exactly these arguments."""
    return f"rejected:{digest(call.name, call.args)}"


def _refusal_key(call: ToolCall) -> str:
    """In the journal: a rejection of this call or an answer in its place, however its arguments are spelled."""
    return f"refused:{digest(call.name, call.tool.essence(call.args))}"


async def _by_rules(scope: Scope, call: ToolCall) -> tuple[bool, str]:
    """A rule that fails asks a person. So does one that asked before, whatever it says after the pause."""
    if call.tool.is_internal or not (rules := scope.run.rules_for(call.name)):
        return False, ""
    if scope.run.journal.asked(internals.interrupt_id(scope.key, 0)):
        return True, ""
    context, state = internals.runtime(scope.config).context, scope.run.live.values()
    for rule in rules:
        try:
            if await call_function(
                rule, ProposedCall(call.id, call.name, call.tool.arguments.received(call.args), context, state)
            ):
                return True, ""
        except Exception as error:
            return True, f"\nThe rule for approval raised {await error_text(scope.run, error, 200)}"
    return False, ""


async def _decide(scope: Scope, call: ToolCall, remark: str) -> dict[str, Any]:
    """A call that was rejected stays rejected for the run, so no repair or replan can wear a person down."""
    tool, args = call.tool, call.args
    journal, rejected = scope.run.journal, _rejection_key(call)
    if rejected in journal.entries and not journal.asked(internals.interrupt_id(scope.key, 0)):
        return dict(journal.entries[rejected]["value"])
    action = {
        "type": "object",
        "required": ["name", "args"],
        "properties": {"name": {"const": tool.name}, "args": {"additionalProperties": False, **tool.schema}},
    }
    edit = {"required": ["edited_action"], "properties": {"edited_action": action}}
    schema = decision_schema({"approve": {}, "edit": edit, "reject": {}, "respond": {"required": ["message"]}})
    description = f"Approval is needed for {call_text(tool.name, args)}{remark}"
    if made := scope.run.ledger.described(tool.name, _made_so_far):
        description += f"\n{made}"
    question = {
        "type": "tool_approval",
        "tool_call_id": call.id,
        "name": tool.name,
        "args": args,
        "description": description,
    }
    decision = ask_person(scope, question, schema)
    if decision["type"] == "reject":
        await journal.write(rejected, {"value": decision})
    if decision["type"] in ("reject", "respond"):
        await journal.write(_refusal_key(call), {"value": decision})
    return decision


def _made_so_far(lines: list[Line]) -> str:
    """A question is read later, and may be stored. So of a call that is under way it says only what will stay true."""
    ended = summary([line.write for line in lines if line.has_ended])
    under_way = [as_ran(line.write) for line in lines if not line.has_ended]
    if not under_way:
        return ended
    return "\n".join([ended, "Calls that had started, and not yet ended, when this one came up:", *under_way]).strip()
