"""Anthropic's Messages API, for a model that always thinks. Pages are under platform.claude.com/docs/en/."""

import json
import re

from tests.models.strict.brain import Prompt
from tests.models.strict.server import StrictServer, digest, halves, require, subschemas, text_in

UNSUPPORTED = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
UNSUPPORTED |= {"minLength", "maxLength", "maxItems", "uniqueItems", "oneOf"}


class Binding:
    """What each thinking block is bound to: build-with-claude/preserved-thinking.

    A block holds while all before it but thinking is unchanged, and while it follows the block that it was made
    after, or none. So thinking may be dropped from the start or the end, but not from the middle, nor be put back.
    """

    def __init__(self):
        self._made = {}

    def walk(self, head, blocks):
        """`blocks` are (place, role, block). Yields each thinking block with what is before it."""
        prefix, previous = digest(head), None
        for place, role, block in blocks:
            if block["type"] == "thinking":
                yield place, block, prefix, previous
                previous = block.get("signature")
            else:
                prefix = digest(prefix, role, block)

    def record(self, head, blocks):
        for _, block, prefix, previous in self.walk(head, blocks):
            self._made.setdefault(block["signature"], (block["thinking"], prefix, previous))

    def check(self, head, blocks):
        for place, block, prefix, previous in self.walk(head, blocks):
            invalid = f"{place}: Invalid `signature` in `thinking` block"
            require(block.get("signature") in self._made, invalid)
            text, its_prefix, its_previous = self._made[block["signature"]]
            require("thinking" in block, f"{place}.thinking.thinking: Field required")
            require(not text or block["thinking"] == text, f"{place}: `thinking` blocks cannot be modified.")
            bound = f"{invalid}. The block is bound to a different conversation."
            require(prefix == its_prefix, f"{bound} The system prompt, the tools or an earlier message changed.")
            require(previous in (None, its_previous), f"{bound} An earlier thinking block was left out or moved.")


def bare(value):
    """Without cache markers, which may come and go."""
    if isinstance(value, list):
        return [bare(item) for item in value]
    if isinstance(value, dict):
        return {key: bare(item) for key, item in value.items() if key != "cache_control"}
    return value


def as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else bare(content)


def head_of(body):
    tools = [tool for tool in bare(body.get("tools", [])) if not tool.get("defer_loading")]
    return as_blocks(body.get("system", [])), sorted(tools, key=lambda tool: tool["name"])


def blocks_of(messages):
    return [
        (f"messages.{i}.content.{j}", message["role"], block)
        for i, message in enumerate(messages)
        for j, block in enumerate(as_blocks(message["content"]))
    ]


def turns_of(messages):
    """Messages of one role in a row are one turn: api/messages."""
    turns = []
    for _, role, block in blocks_of(messages):
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        turns[-1][1].append(block)
    return turns


def check_strict_schema(schema):
    # build-with-claude/structured-outputs, "JSON Schema limitations"
    for part in subschemas(schema):
        require(not UNSUPPORTED & part.keys(), f"schema: {sorted(UNSUPPORTED & part.keys())} is not supported")
        require(part.get("minItems", 0) <= 1, "schema: 'minItems' values other than 0 or 1 are not supported")
        is_closed = part.get("type") != "object" or part.get("additionalProperties") is False
        require(is_closed, "schema: For 'object' type, 'additionalProperties' must be explicitly set to false")


class Claude(StrictServer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._binding, self._thinking_beside = Binding(), {}

    def check(self, body):
        self._check_settings(body)
        self._check_messages(body["messages"])
        self._binding.check(head_of(body), blocks_of(body["messages"]))
        # api/errors, "Thinking blocks cannot be modified"
        latest = next((blocks for role, blocks in reversed(turns_of(body["messages"])) if role == "assistant"), [])
        if kept := [block["signature"] for block in latest if block["type"] == "thinking"]:
            is_whole = kept == self._thinking_beside[kept[0]]
            require(is_whole, "`thinking` blocks in the latest assistant message cannot be modified.")

    def _check_settings(self, body):
        # api/messages
        require("max_tokens" in body, "max_tokens: Field required")
        require("response_format" not in body, "response_format: Extra inputs are not permitted")
        # build-with-claude/thinking, "Sampling parameters", and api/errors
        require(body.get("temperature", 1) == 1, "`temperature` is not supported for this model.")
        require(not {"top_p", "top_k"} & body.keys(), "`top_p` and `top_k` are not supported for this model.")
        kind = body.get("thinking", {}).get("type", "adaptive")
        require(kind == "adaptive", f'"thinking.type.{kind}" is not supported for this model.')
        # models/fable-5-1/migration-guide
        choice = body.get("tool_choice", {}).get("type")
        require(choice not in ("any", "tool"), 'tool_choice: type "tool" and "any" are not supported for this model.')
        # build-with-claude/prompt-caching
        require(json.dumps(body).count('"cache_control":') <= 4, "A maximum of 4 blocks with cache_control is allowed.")
        # agents-and-tools/tool-use/define-tools
        names = [tool["name"] for tool in body.get("tools", [])]
        require(len(set(names)) == len(names), "tools: Tool names must be unique.")
        for tool in body.get("tools", []):
            schema = tool["input_schema"]
            require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.A), "tools.name: String should match pattern")
            require(schema.get("type") == "object", "tools.input_schema.type: Input should be 'object'")
            is_plain = not {"oneOf", "allOf", "anyOf"} & schema.keys()
            require(is_plain, "input_schema does not support oneOf, allOf, or anyOf at the top level")
            if tool.get("strict"):
                check_strict_schema(schema)
        if wanted := body.get("output_config", {}).get("format"):
            check_strict_schema(wanted["schema"])

    def _check_messages(self, messages):
        # api/messages, and api/errors, "Prefill not supported"
        require(messages and messages[0]["role"] != "system", "messages.0: use the top-level `system` parameter")
        require(messages[-1]["role"] != "assistant", "This model does not support assistant message prefill.")
        require(all(message["content"] for message in messages), "messages: all messages must have non-empty content")
        for place, _, block in blocks_of(messages):
            if block["type"] == "text":
                require(block["text"].strip(), f"{place}: text content blocks must contain non-whitespace text")
                require(block.keys() <= {"type", "text", "citations"}, f"{place}: Extra inputs are not permitted")
        # agents-and-tools/tool-use/handle-tool-calls
        waiting, seen = [], []
        for role, blocks in [*turns_of(messages), ("user", [])]:
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(set(results) <= set(waiting), f"unexpected `tool_use_id` found in `tool_result` blocks: {results}")
            first = [block.get("tool_use_id", "") for block in blocks[: len(results)]]
            is_answered = sorted(first) == sorted(waiting) and (role == "user" or not waiting)
            require(is_answered, f"`tool_use` ids were found without `tool_result` blocks immediately after: {waiting}")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            seen += waiting
        require(len(set(seen)) == len(seen), "`tool_use` ids must be unique")
        require(all(re.fullmatch(r"[\w-]+", id, re.A) for id in seen), "tool_use.id: String should match pattern")

    def read(self, body):
        turns = [
            ("tool", text_in(block.get("content"))) if block["type"] == "tool_result" else (role, block["text"])
            for _, role, block in blocks_of(body["messages"])
            if block["type"] in ("text", "tool_result")
        ]
        tools = [] if body.get("tool_choice", {}).get("type") == "none" else body.get("tools", [])
        return Prompt(text_in(body.get("system")), turns, [tool["name"] for tool in tools])

    def write(self, body, say, tokens):
        """It thinks before its text and before each call. The later blocks have no text, as when that is omitted."""
        said = [{"type": "text", "text": say.text}] if say.text else []
        said += [{"type": "tool_use", "id": self.new_id("toolu_"), "name": n, "input": args} for n, args in say.calls]
        content = []
        for block in said:
            content += [{"type": "thinking", "thinking": "" if content else "Hmm.", "signature": self.sign()}, block]
        signatures = [block["signature"] for block in content[::2]]
        self._thinking_beside |= dict.fromkeys(signatures, signatures)
        self._binding.record(head_of(body), blocks_of([*body["messages"], {"role": "assistant", "content": content}]))
        return {
            "id": self.new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if say.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": tokens, "output_tokens": 20},
        }

    def events(self, reply):
        # build-with-claude/streaming
        yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            kind = block["type"]
            if kind == "tool_use":
                start = {**block, "input": {}}
                pieces = ["", *halves(json.dumps(block["input"]) if block["input"] else "")]
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                start = dict.fromkeys(block, "") | {"type": kind}
                deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
        yield {"type": "message_stop"}

    def error(self, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def overflow(self, tokens):
        return self.error(f"prompt is too long: {tokens} tokens > {self.context} maximum")
