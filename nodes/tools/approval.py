"""Ask a person about one call, in the shapes of LangChain's human-in-the-loop middleware (`per_call`)."""

from typing import Any

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.tool import Tool
from wayline.state.values import call_text, digest

_TEXT = {"type": "string"}


def decision_schema(forms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The JSON schema of `{"type": ...}`, where `forms` gives what else each type needs."""
    rules = [{"if": {"properties": {"type": {"const": name}}}, "then": form} for name, form in forms.items() if form]
    properties = {"type": {"enum": list(forms)}, "message": _TEXT}
    return {"type": "object", "required": ["type"], "properties": properties, "allOf": rules}


async def decide(scope: Scope, tool: Tool, id: str, args: dict[str, Any]) -> dict[str, Any]:
    """A call that was rejected stays rejected for the run, so no repair or replan can wear a person down."""
    journal, rejected = scope.run.journal, f"rejected:{digest(tool.name, args)}"
    if rejected in journal.entries and not journal.asked(internals.interrupt_id(scope.key, 0)):
        return dict(journal.entries[rejected]["value"])
    action = {
        "type": "object",
        "required": ["name", "args"],
        "properties": {"name": {"const": tool.name}, "args": {"additionalProperties": False, **tool.schema}},
    }
    edit = {"required": ["edited_action"], "properties": {"edited_action": action}}
    schema = decision_schema({"approve": {}, "edit": edit, "reject": {}, "respond": {"required": ["message"]}})
    description = f"Approval is needed for {call_text(tool.name, args)}"
    question = {
        "type": "tool_approval",
        "tool_call_id": id,
        "name": tool.name,
        "args": args,
        "description": description,
    }
    decision = scope.ask_person(question, schema)
    if decision["type"] == "reject":
        await journal.write(rejected, {"value": decision})
    return decision
