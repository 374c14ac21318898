"""One model call, as a chain of links. Every model call comes through `ask`, which `ask_json` builds on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import TAG_NOSTREAM

from wayline.engine.model import provider_errors
from wayline.engine.model.claude import keep_thinking_valid, with_caching
from wayline.engine.model.context import fit_context
from wayline.engine.model.exchange import (
    CallModel,
    Refusal,
    Reply,
    Request,
    arrange,
    ending_of,
    read_reply,
    with_lead,
)
from wayline.engine.model.media import show_media
from wayline.engine.model.profile import Api, Bound, api_of, name_of, profile_of, unbound
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.streaming import tap_for
from wayline.engine.model.usage import metered
from wayline.engine.run import telemetry
from wayline.engine.run.scope import Run, Scope, chain
from wayline.engine.run.sync_async import TimeUp, sleep, within
from wayline.engine.run.withheld import has_withheld, revealed
from wayline.state.errors import ReplyError
from wayline.state.requests import as_data
from wayline.state.trace import ModelCall, Repair
from wayline.state.values import as_text, clip, digest, map_text

GRACE = 15.0
"""Seconds that the call for the best answer so far may take beyond the time budget."""


async def send(scope: Scope, request: Request) -> Reply:
    """Hand the request to LangChain, and read the reply. This is the end of the chain."""
    if request.settings:
        request = replace(request, options={**request.options, **request.settings})
    request = with_caching(request)
    (model, options), tap = _bound(request), tap_for(scope.run, request)
    tags = [] if request.verbatim and scope.run.shows_answer and not request.is_hidden else [TAG_NOSTREAM]
    own: RunnableConfig = {"callbacks": [tap], "metadata": {"wayline_role": request.role}, "tags": tags}
    config = merge_configs(scope.config, own)
    seconds = scope.run.meter.seconds_left()
    if seconds is not None and request.reserve:
        seconds += GRACE
    try:
        message = await within(
            seconds,
            partial(model.invoke, request.messages, config, **options),
            partial(model.ainvoke, request.messages, config, **options),
        )
    except TimeUp:
        tap.closed = True
        raise scope.run.meter.out_of_time() from None
    reply = read_reply(message if isinstance(message, AIMessage) else AIMessage(message), tap.calls())
    profile = profile_of(request.model)
    profile.is_weak |= tap.saw_weak_model
    profile.learn_from(reply)
    return reply


def _bound(request: Request) -> Bound:
    """Return what to invoke for the request's tools and options."""
    if not request.tools:
        return request.model, request.options
    bindings = profile_of(request.model).bindings
    key = (*map(id, request.tools), repr((request.options, request.tool_extras)))
    if binding := bindings.get(key):
        return binding[0]
    try:
        bound = cast("BaseChatModel", request.model).bind_tools(
            [_with_extras(request, tool) for tool in request.tools], **request.options
        )
    except (NotImplementedError, AttributeError, TypeError) as error:
        raise Refused(f"The model {name_of(request.model)} does not support tool calls.") from error
    if len(bindings) > 32:
        bindings.clear()
    found: Bound = bound, {}
    if isinstance(bound, RunnableBinding) and not (bound.config or bound.config_factories):
        found = bound.bound, bound.kwargs  # the binding would only merge the config again, on every call
    bindings[key] = found, request.tools
    return found


def _with_extras(request: Request, declaration: dict[str, Any]) -> dict[str, Any] | BaseTool:
    """Providers' clients read `extras` only from a LangChain tool."""
    function = declaration.get("function", {})
    if not (extras := request.tool_extras.get(function.get("name", ""))):
        return declaration
    return StructuredTool(
        name=function["name"], description=function["description"], args_schema=function["parameters"], extras=extras
    )


LONGEST_WAIT = 120.0
_MOST_STALE = 100
"""As many connections as the clients keep alive."""


async def retry(inner: CallModel, scope: Scope, request: Request) -> Reply:
    """Call again after a failure that may pass, such as a rate limit."""
    retries = stale = 0
    while True:
        try:
            return await inner(scope, request)
        except Exception as error:
            if _is_from_an_old_loop(error) and (stale := stale + 1) <= _MOST_STALE:
                continue
            if not provider_errors.is_from_provider(error):
                raise
            failure = provider_errors.provider_error(request, error)
            wait = provider_errors.retry_wait(error, retries)
            if wait is not None:
                scope.run.meter.check_time(wait)
            if wait is None or wait > LONGEST_WAIT or retries >= profile_of(request.model).retries:
                raise failure from (None if provider_errors.echoes_key(request.model, error) else error)
        retries += 1
        scope.run.show_answer("")
        scope.log(Repair(text=f"Trying again in {wait:.1f} s. {failure}"))
        await sleep(wait)


def _is_from_an_old_loop(error: BaseException) -> bool:
    """A client keeps connections that an earlier `asyncio.run` opened. Each fails once, and is then dropped."""
    return any(
        isinstance(each, RuntimeError) and str(each) == "Event loop is closed" for each in (error, error.__cause__)
    )


_PROVIDERS = {"google": "gcp.gemini"}


async def in_span(inner: CallModel, scope: Scope, request: Request) -> Reply:
    """Record the call as an OpenTelemetry span, if the run has one."""
    if (parent := scope.run.span) is None:
        return await inner(scope, request)
    name, api = name_of(model := unbound(request.model)), api_of(request.model)
    provider = type(model).__name__ if api == "other" else _PROVIDERS.get(api, api)
    asked = {"gen_ai.provider.name": provider, "gen_ai.request.model": name, "wayline.role": request.role}
    with telemetry.current(telemetry.start("chat", name, asked, parent)) as span:
        if has_content := telemetry.wants_content():
            span.set_attribute("gen_ai.input.messages", telemetry.as_content(list(map(_in_parts, request.messages))))
        reply = await inner(scope, request)
        about, counts = reply.message.response_metadata, reply.message.usage_metadata
        ending = ending_of(reply.message)[1]
        found: dict[str, Any] = {
            "gen_ai.response.model": about.get("model_name"),
            "gen_ai.response.id": about.get("id"),
            "gen_ai.response.finish_reasons": [ending] if ending else None,
        }
        if counts:
            found["gen_ai.usage.input_tokens"] = counts["input_tokens"]
            found["gen_ai.usage.output_tokens"] = counts["output_tokens"]
            found["gen_ai.usage.cache_read.input_tokens"] = counts.get("input_token_details", {}).get("cache_read")
        if has_content:
            written = _in_parts(reply.message) | {"finish_reason": ending or "stop"}
            found["gen_ai.output.messages"] = telemetry.as_content([written])
        span.set_attributes({key: value for key, value in found.items() if value is not None})
        return reply


def _in_parts(message: AnyMessage) -> dict[str, Any]:
    data, parts = as_data(message), list[dict[str, Any]]()
    if "tool_call_id" in data:
        parts.append({"type": "tool_call_response", "id": data["tool_call_id"], "response": data["content"]})
    elif message.text:
        parts.append({"type": "text", "content": str(message.text)})
    for call in data.get("tool_calls", ()):
        parts.append({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]})
    return {"role": data["role"], "parts": parts}


async def show_errors(inner: CallModel, scope: Scope, request: Request) -> Reply:
    """Put back the text of tools' errors, which a server keeps out of the stored messages."""
    if has_withheld(scope.run):
        request = replace(request, messages=[_with_errors(scope.run, message) for message in request.messages])
    return await inner(scope, request)


def _with_errors(run: Run, message: AnyMessage) -> AnyMessage:
    content = map_text(message.content, partial(revealed, run))
    return message if content == message.content else message.model_copy(update={"content": content})


T = TypeVar("T")
TRIES = 3
"""How many replies a model may give to one request before it is given up on."""

call_model = chain(fit_context, keep_thinking_valid, show_media, retry, metered, in_span, show_errors, end=send)


async def ask(
    scope: Scope, request: Request, parse: Callable[[Reply], T], *, through: CallModel = call_model, tries: int = TRIES
) -> T:
    """Call until `parse` accepts a reply. Each mistake goes back to the model, and the last one is raised.

    A refusal is raised at once.
    """
    attempt = partial(_until_accepted, through, tries)
    if scope.run.model_wrapper:
        return cast("T", await scope.run.model_wrapper(attempt, scope, request, parse))
    return await attempt(scope, request, parse)


async def _until_accepted(
    through: CallModel, tries: int, scope: Scope, request: Request, parse: Callable[[Reply], T]
) -> T:
    if offer := request.offer:
        *earlier, last = request.messages
        request = replace(request, messages=[*earlier, with_lead(last, offer.listing(offer.tools))])
    request = replace(request, task=request.task or request.messages[-1])
    while True:
        reply = await through(scope, request)
        try:
            if reply.refusal:
                tries = 1
                raise Refusal(reply.refusal, reply.message)
            return parse(reply)
        except ReplyError as error:
            tries -= 1
            _mark_rejected(scope, request, str(error))
            scope.run.show_answer("")
            scope.log(Repair(text=f"{'Sent back to' if tries else 'Gave up on'} the {request.role}: {error}"))
            if not tries:
                raise
            said = reply.text or " ".join(as_text(call.args) for call in reply.calls) or "(nothing)"
            correction: list[AnyMessage] = [AIMessage(clip(said, 4000)), HumanMessage(str(error))]
            request = replace(request, messages=[*request.messages, *correction])


def _mark_rejected(scope: Scope, request: Request, why: str) -> None:
    for record in reversed(scope.records):
        if isinstance(record, ModelCall) and (record.path, record.role) == (scope.run.path, request.role):
            record.rejected = why
            return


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
    if forms[0] == "json_schema" and not _takes_schema(api, schema):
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


async def call_with_tools(scope: Scope, request: Request) -> Reply:
    """Call a model that may use tools, and hold any other reply to the request's schema if the provider can."""
    schema, profile = request.schema, profile_of(request.model)
    if schema is None or not profile.schema_beside_tools or request.options:
        return await call_model(scope, request)
    key = digest(as_text(schema))
    if key in profile.refused_beside_tools or not _takes_schema(api_of(request.model), schema):
        return await call_model(scope, request)
    try:
        titled = {"title": request.role, **schema}  # `bind_tools` of OpenAI's client takes the name from here
        return await call_model(scope, _in_form(request, "json_schema", titled))
    except Refused:
        scope.log(Repair(text="The endpoint refused a schema beside tools. Trying the prompt alone."))
    reply = await call_model(scope, request)
    profile.refused_beside_tools.add(key)  # only now: the refusal may have had another cause
    return reply


def _takes_schema(api: Api, schema: dict[str, Any]) -> bool:
    return api not in ("anthropic", "google") or is_spelled_out(schema)


def is_spelled_out(schema: object) -> bool:
    """Whether it names every field and type. Under Claude's or Gemini's decoding, a free-form object stays empty."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}:
        return False
    kinds = schema.get("type", ())
    if "object" in kinds and schema.get("additionalProperties", not schema.get("properties")) is not False:
        return False
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [option for word in ("anyOf", "oneOf", "allOf") for option in schema.get(word, ())]
    inner += [schema.get("items")] if "array" in kinds else []
    return all(map(is_spelled_out, inner))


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
