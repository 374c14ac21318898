"""A `chat` span for each request that is sent."""

from typing import Any

from langchain_core.messages import AnyMessage

from wayline.nodes.model.clients import api_of, unbound
from wayline.nodes.model.profile import name_of
from wayline.nodes.model.reply import Reply
from wayline.nodes.model.request import CallModel, Request
from wayline.nodes.runtime import telemetry
from wayline.nodes.runtime.scope import Scope
from wayline.state.requests import as_data

_PROVIDERS = {"google": "gcp.gemini"}
_ENDINGS = ("finish_reason", "stop_reason", "done_reason", "status")


async def in_span(inner: CallModel, scope: Scope, request: Request) -> Reply:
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
        ending = next((str(about[key]) for key in _ENDINGS if about.get(key)), None)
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
