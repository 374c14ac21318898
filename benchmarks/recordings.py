"""What a provider's recorded reply says, read from its raw JSON. This uses nothing of Wayline or LangChain."""

import json
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Recorded:
    ending: str
    """`good`, `cut`, `refused` or `error`."""
    text: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)
    tokens: tuple[int, int, int] | None = None
    """Input, output with thinking, and input read from the cache."""
    words: str = ""
    """The provider's own account of an error or a refusal."""
    goes_back: list[Json] = field(default_factory=list)
    """What the next request must hold, in order."""


def recorded(row: Json) -> Recorded:
    if row["status"] != 200:
        return Recorded("error", words=(row.get("reply") or json.loads(row["stream"]))["error"]["message"])
    gather, read = _READERS[row["api"]]
    if "reply" in row:
        return read(row["reply"])
    lines = (line[5:].strip() for line in row["stream"].split("\n") if line.startswith("data:"))
    events = [json.loads(line) for line in lines if line != "[DONE]"]
    if failed := next((event for event in events if event.get("error")), None):
        return Recorded("error", words=failed["error"]["message"])
    return read(gather(events))


def sent_back(api: str, request: Json) -> list[Json]:
    """The model's own part of a request, in the form of `goes_back`."""
    if api == "responses":
        return request["input"]
    if api == "gemini":
        return [_part(part) for turn in request["contents"] if turn["role"] == "model" for part in turn["parts"]]
    own = [message for message in request["messages"] if message["role"] == "assistant"]
    if api == "chat":
        return [item for message in own for item in (message, *map(_parsed_call, message.get("tool_calls", [])))]
    contents = (message["content"] for message in own)
    return [block for c in contents for block in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]


def _filled(value: Any) -> bool:
    return any(map(_filled, value.values())) if isinstance(value, dict) else bool(value)


def _chat(reply: Json) -> Recorded:
    if "choices" not in reply:
        return Recorded("error", words=next(iter(reply.values())))
    choice, usage = reply["choices"][0], reply.get("usage")
    message = choice["message"]
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(p["text"] for p in content if p["type"] == "text")
    calls = [_parsed_call(call) for call in message.get("tool_calls") or []]
    fields = {k: v for k, v in message.items() if k not in ("content", "tool_calls") and _filled(v)}
    found = Recorded(
        "cut" if choice.get("finish_reason") == "length" else "good",
        text.rpartition("</think>")[2],
        [(call["function"]["name"], call["function"]["arguments"]) for call in calls],
        goes_back=[{**fields, "content": content} if isinstance(content, list) else fields, *calls],
    )
    if usage:
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get("num_cached_tokens")
        found.tokens = usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"], cached or 0
    return found


def _parsed_call(call: Json) -> Json:
    function = {**call["function"], "arguments": json.loads(call["function"].get("arguments") or "{}")}
    return {**{k: v for k, v in call.items() if k != "index" and _filled(v)}, "function": function}


def _gather_chat(events: list[Json]) -> Json:
    choices = [choice for event in events for choice in event.get("choices", [])]
    deltas = [choice["delta"] for choice in choices]
    message: Json = {
        key: "".join(delta.get(key) or "" for delta in deltas) for key in ("content", "reasoning", "reasoning_content")
    }
    details: dict[tuple[str, int], Json] = {}
    for piece in (piece for delta in deltas for piece in delta.get("reasoning_details") or []):
        detail = details.setdefault((piece["type"], piece["index"]), {})
        detail |= {**piece, "text": detail.get("text", "") + piece["text"]} if "text" in piece else piece
    calls: dict[int, Json] = {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or []):
        if calls.setdefault(piece["index"], piece) is not piece:
            calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
    message |= {"reasoning_details": list(details.values()), "tool_calls": list(calls.values())}
    ending = next(filter(None, (choice.get("finish_reason") for choice in choices)), None)
    usage = next(filter(None, (event.get("usage") for event in reversed(events))), None)
    return {"choices": [{"message": message, "finish_reason": ending}], "usage": usage}


def _anthropic(reply: Json) -> Recorded:
    blocks, usage = reply["content"], reply["usage"]
    cached = usage["cache_read_input_tokens"]
    endings = {"end_turn": "good", "tool_use": "good", "stop_sequence": "good", "refusal": "refused"}
    return Recorded(
        endings.get(reply["stop_reason"], "cut"),
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        (usage["input_tokens"] + cached + usage["cache_creation_input_tokens"], usage["output_tokens"], cached),
        goes_back=[block for block in blocks if block["type"] != "text" or block["text"].strip()],
    )


def _gather_anthropic(events: list[Json]) -> Json:
    reply, inputs = events[0]["message"], dict[int, str]()
    for event in events:
        delta = event.get("delta", {})
        if event["type"] == "content_block_start":
            reply["content"].append(event["content_block"])
        elif event["type"] == "message_delta":
            reply |= {**delta, "usage": reply["usage"] | event["usage"]}
        elif "partial_json" in delta:
            inputs[event["index"]] = inputs.get(event["index"], "") + delta["partial_json"]
        elif "citation" in delta:
            reply["content"][event["index"]].setdefault("citations", []).append(delta["citation"])
        elif delta:
            block = reply["content"][event["index"]]
            block |= {key: (block.get(key) or "") + piece for key, piece in delta.items() if key != "type"}
    for index, text in inputs.items():
        reply["content"][index]["input"] = json.loads(text or "{}")
    return reply


def _gemini(reply: Json) -> Recorded:
    candidate, usage = reply["candidates"][0], reply["usageMetadata"]
    parts, reason = candidate.get("content", {}).get("parts", []), candidate["finishReason"]
    ending = {"STOP": "good", "SAFETY": "refused", "MODEL_ARMOR": "refused"}.get(reason, "cut")
    read = usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0)
    written = usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0)
    return Recorded(
        ending,
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        [(part["functionCall"]["name"], part["functionCall"]["args"]) for part in parts if "functionCall" in part],
        (read, written, usage.get("cachedContentTokenCount", 0)),
        candidate.get("finishMessage", reason),
        [_part(part) for part in parts if part.keys() - {"text", "thought"}],
    )


def _part(part: Json) -> Json:
    """A signature is bytes, in either alphabet of base64."""
    signature = part.get("thoughtSignature", "").replace("-", "+").replace("_", "/")
    return {**part, "thoughtSignature": signature} if signature else part


def _gather_gemini(events: list[Json]) -> Json:
    candidates = [event["candidates"][0] for event in events]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", [])]
    # Text may be joined again in any way, so only the signature is asked of a piece of it.
    pieces = [{"text": part.pop("text", ""), "thought": part.pop("thought", False)} for part in parts]
    whole = {"content": {"parts": pieces + parts}, "finishReason": candidates[-1]["finishReason"]}
    return {"candidates": [whole], "usageMetadata": events[-1]["usageMetadata"]}


def _responses(reply: Json) -> Recorded:
    items, usage = reply["output"], reply["usage"]
    found = Recorded(
        "good" if reply["status"] in ("completed", "complete") else "cut",
        "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"]),
        [(item["name"], json.loads(item["arguments"])) for item in items if item["type"] == "function_call"],
    )
    for item in items:
        kept = {key: value for key, value in item.items() if key != "status"}  # which only describes the output
        if item["type"] == "message":
            kept["content"] = [{k: v for k, v in part.items() if k != "logprobs"} for part in item["content"]]
        found.goes_back.append(kept)
    if usage:
        found.tokens = usage["input_tokens"], usage["output_tokens"], usage["input_tokens_details"]["cached_tokens"]
    return found


def _gather_responses(events: list[Json]) -> Json:
    """Reasoning is encrypted afresh for the last event, so an item is taken from its own."""
    items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    last = next(event["response"] for event in reversed(events) if "response" in event)
    return {**last, "output": items}


_READERS = {
    "chat": (_gather_chat, _chat),
    "anthropic": (_gather_anthropic, _anthropic),
    "gemini": (_gather_gemini, _gemini),
    "responses": (_gather_responses, _responses),
}
