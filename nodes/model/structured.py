"""Ask for JSON in the strongest way that the endpoint accepts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from wayline.nodes.model.call import ask, call_model
from wayline.nodes.model.failures import Refused
from wayline.nodes.model.messages import arrange
from wayline.nodes.model.profile import profile_of
from wayline.nodes.model.reply import Reply
from wayline.nodes.model.request import Request
from wayline.nodes.runtime.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.trace import Repair
from wayline.state.values import as_text

T = TypeVar("T")
FORMS = ("json_schema", "a forced tool call", "a tool call", "json_object", "the prompt alone")


def closed_object(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


async def ask_json(scope: Scope, request: Request, schema: dict[str, Any], parse: Callable[[Reply], T]) -> T:
    """`parse` finds the JSON in the reply's text, whichever way it came. The prompt must describe the shape."""

    def read(reply: Reply) -> T:
        if reply.calls and reply.calls[0].name == request.role:
            if reply.calls[0].problem:
                raise ReplyError(reply.calls[0].problem)
            reply = replace(reply, text=as_text(reply.calls[0].args), calls=[])
        return parse(reply)

    return await ask(scope, request, read, through=partial(_in_strongest_form, schema))


async def _in_strongest_form(schema: dict[str, Any], scope: Scope, request: Request) -> Reply:
    profile = profile_of(request.model)
    speaks_openai = hasattr(request.model, "openai_api_base")  # others may take `response_format` badly
    forms = [form for form in FORMS[profile.json_form :] if speaks_openai or not form.startswith("json")]
    while True:
        form = forms.pop(0)
        try:
            reply = await call_model(scope, _in_form(request, form, schema))
        except Refused:
            if not forms:
                raise
            scope.log(Repair(text=f"The endpoint refused to give JSON by {form}. Trying {forms[0]}."))
            continue
        profile.json_form = FORMS.index(form)  # only now: the refusals may have had another cause
        return reply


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
