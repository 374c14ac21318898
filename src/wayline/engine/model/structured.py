"""Ask for JSON in the strongest way that the endpoint accepts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from wayline.engine.model.chain import ask, call_model
from wayline.engine.model.messages import arrange
from wayline.engine.model.profile import Api, api_of, profile_of
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import Reply
from wayline.engine.model.request import Request
from wayline.engine.run.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.trace import Repair
from wayline.state.values import as_text, digest

T = TypeVar("T")
FORMS = ("json_schema", "a forced tool call", "a tool call", "json_object", "the prompt alone")
_FORMS_OF: dict[Api, tuple[str, ...]] = {
    "openai": FORMS,
    "anthropic": ("json_schema", "a tool call", "the prompt alone"),  # a Claude that thinks refuses a forced call
    "google": ("json_schema", "json_object", "the prompt alone"),  # a tool's schema loses its `anyOf` on the way
    "ollama": ("json_schema", "json_object", "the prompt alone"),
    "other": ("a forced tool call", "a tool call", "the prompt alone"),  # it may take `response_format` badly
}


def closed_object(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


async def ask_json(scope: Scope, request: Request, schema: dict[str, Any], parse: Callable[[Reply], T]) -> T:
    """Ask for JSON, which `parse` finds in the reply's text however it came. The prompt must describe the shape."""

    def read(reply: Reply) -> T:
        if reply.calls and reply.calls[0].name == request.role:
            if reply.calls[0].problem:
                raise ReplyError(reply.calls[0].problem)
            reply = replace(reply, text=as_text(reply.calls[0].args), calls=[])
        return parse(reply)

    return await ask(scope, replace(request, schema=schema), read, through=_in_strongest_form)


async def _in_strongest_form(scope: Scope, request: Request) -> Reply:
    schema = request.schema or {}
    api, accepted, key = api_of(request.model), profile_of(request.model).json_forms, digest(as_text(schema))
    # One schema may have been refused for its own sake. Only what several had in common is held against a new one.
    first = accepted.get(key, min(accepted.values()) if len(accepted) > 1 else 0)
    forms = [form for form in FORMS[first:] if form in _FORMS_OF[api]]
    if forms[0] == "json_schema" and api in ("anthropic", "google") and not _is_spelled_out(schema):
        forms.pop(0)
    while True:
        form = forms.pop(0)
        try:
            reply = await call_model(scope, _in_form(request, form, schema))
        except Refused:
            if not forms:
                raise
            scope.log(Repair(text=f"The endpoint refused to give JSON by {form}. Trying {forms[0]}."))
            continue
        if len(accepted) > 256:
            accepted.clear()
        accepted[key] = FORMS.index(form)  # only now: the refusals may have had another cause
        return reply


def _is_spelled_out(schema: object) -> bool:
    """Whether it names every field and type. Under Claude's or Gemini's decoding, a free-form object stays empty."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}:
        return False
    kinds = schema.get("type", ())
    if "object" in kinds and schema.get("additionalProperties", not schema.get("properties")) is not False:
        return False
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [option for word in ("anyOf", "oneOf", "allOf") for option in schema.get(word, ())]
    inner += [schema.get("items")] if "array" in kinds else []
    return all(map(_is_spelled_out, inner))


def _in_form(request: Request, form: str, schema: dict[str, Any]) -> Request:
    if form == "json_schema":  # not strict: strict mode forbids optional fields and free-form objects
        wanted = {"type": "json_schema", "json_schema": {"name": request.role, "schema": schema, "strict": False}}
        return replace(request, options={"response_format": wanted})
    if form.endswith("tool call"):
        function = {"name": request.role, "description": "Give your reply.", "parameters": schema}
        options: dict[str, Any] = {"tool_choice": request.role} if "forced" in form else {}
        return replace(request, tools=[{"type": "function", "function": function}], options=options)
    first, *rest = request.messages
    system, rest = ([str(first.content)], rest) if first.type == "system" else ([], request.messages)
    options = {"response_format": {"type": "json_object"}} if form == "json_object" else {}
    return replace(request, messages=arrange([*system, "Reply with one JSON object only."], rest), options=options)
