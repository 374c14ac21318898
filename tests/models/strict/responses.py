"""OpenAI's Responses API, for a reasoning model. Pages are under developers.openai.com/api/docs/guides/."""

import json
import re

from tests.models.strict.brain import Prompt
from tests.models.strict.server import StrictServer, halves, require, subschemas, text_in


def check_strict_schema(schema):
    # structured-outputs, "Supported schemas"
    require(schema.get("type") == "object", "Invalid schema: it must be a JSON Schema of 'type: \"object\"'.")
    for part in subschemas(schema):
        require(not {"allOf", "oneOf", "not", "if"} & part.keys(), "Invalid schema: a keyword is not permitted.")
        require({"type", "anyOf", "$ref"} & part.keys(), "Invalid schema: schema must have a 'type' key.")
        if part.get("type") == "object":
            require(part.get("additionalProperties") is False, "Invalid schema: 'additionalProperties' must be false.")
            is_complete = set(part.get("required", [])) == set(part.get("properties", {}))
            require(is_complete, "Invalid schema: 'required' must include every key in properties.")


def openai_error(message, code=None):
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}


def kind_of(item):
    return item.get("type", "message")


class Responses(StrictServer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._encrypted, self._follower, self._reasoning_of = {}, {}, {}

    def check(self, body):
        self._check_settings(body)
        items = body["input"]
        require(items, "One of 'input' or 'previous_response_id' must be provided.")
        ids = [item["id"] for item in items if item.get("id")]
        require(len(set(ids)) == len(ids), "Duplicate item found. Remove duplicate items from your input.")
        for item, following in zip(items, [*items[1:], {}], strict=True):
            id, kind = item.get("id"), kind_of(item)
            if kind == "reasoning":
                self._check_reasoning(body, item, following)
            elif id in self._reasoning_of:  # reasoning, "Keeping reasoning items in context"
                lacks = f"Item '{id}' of type '{kind}' was provided without its required 'reasoning' item."
                require(self._reasoning_of[id] in ids, lacks)
            if kind == "message":
                require(not id or id.startswith("msg"), f"Invalid id: '{id}'. Expected an ID that begins with 'msg'.")
                allowed = ("output_text", "refusal") if item["role"] == "assistant" else ("input_",)
                for part in [] if isinstance(item["content"], str) else item["content"]:
                    require(part["type"].startswith(allowed), f"Invalid value: '{part['type']}'.")
        # function-calling
        waiting = []
        for item in items:
            if kind_of(item) == "function_call":
                waiting.append(item["call_id"])
            elif kind_of(item) == "function_call_output":
                require(item["call_id"] in waiting, f"No tool call found for function call output {item['call_id']}.")
                waiting.remove(item["call_id"])
        require(not waiting, f"No tool output found for function call {waiting}.")

    def _check_reasoning(self, body, item, following):
        # reasoning, "Keeping reasoning items in context" and "Encrypted reasoning items"
        id = item.get("id")
        require("summary" in item, "Missing required parameter: 'input.summary'.")
        if encrypted := item.get("encrypted_content"):
            is_ours = encrypted == self._encrypted.get(id) if id else encrypted in self.signatures
            require(is_ours, f"The encrypted content for item {id} could not be verified.")
        else:
            require(id in self._encrypted and body.get("store", True), f"Item with id '{id}' not found.")
        is_followed = not id or following.get("id") == self._follower[id]
        require(is_followed, f"Item '{id}' of type 'reasoning' was provided without its required following item.")

    def _check_settings(self, body):
        # latest-model, "Parameter compatibility"
        if body.get("reasoning", {}).get("effort") != "none":
            for name in ("temperature", "top_p"):
                require(body.get(name, 1) == 1, f"Unsupported parameter: '{name}' is not supported with this model.")
        # migrate-to-responses
        for name in ("response_format", "messages", "max_tokens", "stop", "cache_control"):
            require(name not in body, f"Unknown parameter: '{name}'.")
        # function-calling
        names = [tool["name"] for tool in body.get("tools", [])]
        for tool in body.get("tools", []):
            require(re.fullmatch(r"[\w-]{1,64}", tool["name"], re.A), "Invalid 'tools.name': it must match a pattern.")
            if tool.get("strict"):
                check_strict_schema(tool["parameters"])
        if isinstance(choice := body.get("tool_choice"), dict):
            require(choice.get("name") in names, "Tool choice not found in 'tools' parameter.")
        # structured-outputs
        wanted = body.get("text", {}).get("format", {})
        if wanted.get("type") == "json_schema":
            require(re.fullmatch(r"[\w-]{1,64}", wanted.get("name", ""), re.A), "Invalid 'text.format.name'.")
            if wanted.get("strict"):
                check_strict_schema(wanted["schema"])
        if wanted.get("type") == "json_object":
            require("json" in json.dumps(body["input"]).lower(), "Input messages must contain the word 'json'.")

    def read(self, body):
        system, turns = [body.get("instructions") or ""], []
        for item in body["input"]:
            if kind_of(item) == "function_call_output":
                turns.append(("tool", text_in(item["output"])))
            elif item.get("role") in ("system", "developer"):
                system.append(text_in(item["content"]))
            elif kind_of(item) == "message":
                turns.append((item["role"], text_in(item["content"])))
        tools = [] if body.get("tool_choice") == "none" else body.get("tools", [])
        return Prompt("\n".join(system), turns, [tool["name"] for tool in tools])

    def write(self, body, say, tokens):
        said = []
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            said.append({"type": "message", "id": self.new_id("msg_"), "role": "assistant", "content": content})
        for name, args in say.calls:
            call = {"call_id": self.new_id("call_"), "name": name, "arguments": json.dumps(args)}
            said.append({"type": "function_call", "id": self.new_id("fc_"), **call})
        id = self.new_id("rs_")
        self._encrypted[id], self._follower[id] = self.sign(), said[0]["id"]
        self._reasoning_of |= {item["id"]: id for item in said}
        reasoning = {"type": "reasoning", "id": id, "summary": [], "encrypted_content": self._encrypted[id]}
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 8}}
        return {
            "id": self.new_id("resp_"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "completed",
            "output": [reasoning, *({**item, "status": "completed"} for item in said)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "text": body.get("text", {"format": {"type": "text"}}),
            "usage": {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20, **details},
        }

    def events(self, reply):
        # streaming-responses
        return ({**event, "sequence_number": n} for n, event in enumerate(self._events(reply)))

    def _events(self, reply):
        yield {"type": "response.created", "response": {**reply, "status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(reply["output"]):
            at, kind = {"output_index": index, "item_id": item["id"]}, item["type"]
            empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(kind, {})
            start = {key: value for key, value in item.items() if key != "encrypted_content"} | empty
            yield {"type": "response.output_item.added", "output_index": index, "item": start}
            if kind == "message":
                at, part = {**at, "content_index": 0}, item["content"][0]
                yield {"type": "response.content_part.added", **at, "part": {**part, "text": ""}}
                yield from ({"type": "response.output_text.delta", **at, "delta": p} for p in halves(part["text"]))
                yield {"type": "response.output_text.done", **at, "text": part["text"]}
                yield {"type": "response.content_part.done", **at, "part": part}
            elif kind == "function_call":
                for piece in halves(item["arguments"]):
                    yield {"type": "response.function_call_arguments.delta", **at, "delta": piece}
                yield {"type": "response.function_call_arguments.done", **at, "arguments": item["arguments"]}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": "response.completed", "response": reply}

    def error(self, message):
        return openai_error(message)

    def overflow(self, tokens):
        return openai_error("Your input exceeds the context window of this model.", "context_length_exceeded")
