"""Chat completions, as Gemini's compatible endpoint, OpenRouter and DeepSeek run it."""

import json

from tests.models.strict.brain import Prompt
from tests.models.strict.claude import Binding, bare
from tests.models.strict.gemini import check_signatures, google_error, too_long
from tests.models.strict.responses import openai_error
from tests.models.strict.server import StrictServer, halves, require, text_in


def is_forced(body):
    return body.get("tool_choice", "auto") not in ("auto", "none")


def steps_of(messages):
    """The messages with calls since the user last wrote."""
    start = max(i for i, message in enumerate(messages) if message["role"] == "user")
    return [message for message in messages[start:] if message.get("tool_calls")]


class Chat(StrictServer):
    """A provider adds its rules to `check`, and its own fields to a reply in `add_reasoning`."""

    def check(self, body):
        # developers.openai.com/api/docs/guides/function-calling, which all three follow
        require(any(message["role"] == "user" for message in body["messages"]), "There is no user message.")
        require(body.get("tools") != [], "Invalid 'tools': empty array.")
        require(body.get("tools") or "tool_choice" not in body, "'tool_choice' is only allowed with 'tools'.")
        waiting = []
        for message in [*body["messages"], {"role": "user", "content": "the end"}]:
            role = message["role"]
            require(role in ("system", "user", "assistant", "tool"), f"Unknown role `{role}`.")
            if role == "tool":
                is_wanted = message["tool_call_id"] in waiting
                require(is_wanted, "Messages with role 'tool' must be a response to a message with 'tool_calls'.")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "An assistant message with 'tool_calls' must be followed by tool messages for each.")
            waiting = [call["id"] for call in message.get("tool_calls", [])]
            require(waiting or message.get("content"), f"Invalid {role} message: content or tool_calls must be set.")
            for part in message["content"] if isinstance(message.get("content"), list) else []:
                require(part["type"] in ("text", "image_url", "file"), f"Unknown content part `{part['type']}`.")

    def read(self, body):
        turns = [(message["role"], text_in(message.get("content"))) for message in body["messages"]]
        system = "\n".join(text for role, text in turns if role == "system")
        tools = [] if body.get("tool_choice") == "none" else body.get("tools", [])
        return Prompt(system, [turn for turn in turns if turn[0] != "system"], [t["function"]["name"] for t in tools])

    def write(self, body, say, tokens):
        message = {"role": "assistant", "content": say.text or None}
        for name, args in say.calls:
            function = {"name": name, "arguments": json.dumps(args)}
            call = {"id": self.new_id("call_"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        self.add_reasoning(body, message)
        return {
            "id": self.new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if say.calls else "stop"}],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20},
        }

    def events(self, reply):
        chunk, choice = {**reply, "object": "chat.completion.chunk"}, reply["choices"][0]
        for delta in self.deltas(choice["message"]):
            yield {**chunk, "usage": None, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield "[DONE]"

    def deltas(self, message):
        yield from ({"content": piece} for piece in halves(message["content"] or ""))
        for index, call in enumerate(message.get("tool_calls", [])):
            yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
            for piece in halves(call["function"]["arguments"]):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class GeminiChat(Chat):
    """ai.google.dev/gemini-api/docs/thought-signatures, "Signatures for OpenAI compatibility"."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._signed = {}

    def check(self, body):
        super().check(body)
        firsts = [message["tool_calls"][0] for message in steps_of(body["messages"])]
        signatures = [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in firsts]
        check_signatures(zip([call["function"]["name"] for call in firsts], signatures, strict=True), self._signed)

    def add_reasoning(self, body, message):
        signed, signature = message.get("tool_calls", [message])[0], self.sign()
        signed["extra_content"] = {"google": {"thought_signature": signature}}
        self._signed[signature] = signed.get("function", {}).get("name")

    def deltas(self, message):
        """Each call comes whole, and with no index."""
        yield from ({"content": piece} for piece in halves(message["content"] or ""))
        yield from ({"tool_calls": [call]} for call in message.get("tool_calls", []))
        if "extra_content" in message:
            yield {"extra_content": message["extra_content"]}

    def error(self, message):
        return [google_error(message)]

    def overflow(self, tokens):
        return self.error(too_long(tokens, self.context))


class OpenRouter(Chat):
    """openrouter.ai/docs/use-cases/reasoning-tokens, "Preserving reasoning". The rules are the model's own."""

    def error(self, message):
        metadata = {"raw": json.dumps({"error": {"message": message}}), "provider_name": "Upstream"}
        return {"error": {"code": 400, "message": "Provider returned error", "metadata": metadata}}

    def overflow(self, tokens):
        said = f"This endpoint's maximum context length is {self.context} tokens. However, you requested {tokens}."
        return {"error": {"code": 400, "message": said}}


class OpenRouterClaude(OpenRouter):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._binding = Binding()

    def check(self, body):
        super().check(body)
        require(not is_forced(body), 'tool_choice: type "tool" and "any" are not supported for this model.')
        require(body["messages"][-1]["role"] != "assistant", "This model does not support assistant message prefill.")
        self._binding.check(bare(body.get("tools")), self._blocks(body["messages"]))

    def _blocks(self, messages):
        for i, message in enumerate(messages):
            blocks = [
                {"type": "thinking", "thinking": detail.get("text"), "signature": detail.get("signature")}
                for detail in message.get("reasoning_details", [])
            ]
            blocks.append({"type": "text", "text": text_in(message.get("content")), "for": message.get("tool_call_id")})
            for call in message.get("tool_calls", []):
                name, args = call["function"]["name"], json.loads(call["function"]["arguments"])
                blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": args})
            yield from ((f"messages.{i}.content.{j}", message["role"], block) for j, block in enumerate(blocks))

    def add_reasoning(self, body, message):
        detail = {"type": "reasoning.text", "text": "Hmm.", "format": "anthropic-claude-v1", "index": 0}
        message |= {"reasoning": "Hmm.", "reasoning_details": [{**detail, "signature": self.sign()}]}
        self._binding.record(bare(body.get("tools")), self._blocks([*body["messages"], message]))

    def deltas(self, message):
        """The text comes in pieces, and then the signature."""
        detail = dict(message["reasoning_details"][0])
        text, signature = detail.pop("text"), detail.pop("signature")
        yield from ({"reasoning": p, "reasoning_details": [{**detail, "text": p}]} for p in halves(text))
        yield {"reasoning_details": [{**detail, "signature": signature}]}
        yield from super().deltas(message)


class OpenRouterGemini(OpenRouter):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._signed = {}

    def check(self, body):
        super().check(body)
        for message in steps_of(body["messages"]):
            call, signatures = message["tool_calls"][0], message.get("reasoning_details", [])
            signature = next((detail.get("data") for detail in signatures if detail.get("id") == call["id"]), None)
            check_signatures([(call["function"]["name"], signature)], self._signed)

    def add_reasoning(self, body, message):
        call, signature = message.get("tool_calls", [{}])[0], self.sign()
        detail = {"type": "reasoning.encrypted", "data": signature, "format": "google-gemini-v1", "index": 0}
        message["reasoning_details"] = [{**detail, "id": call.get("id")}]
        self._signed[signature] = call.get("function", {}).get("name")

    def deltas(self, message):
        yield from super().deltas(message)
        yield {"reasoning_details": message["reasoning_details"]}


class DeepSeek(Chat):
    """In thinking mode, which is the default. Pages are under api-docs.deepseek.com/."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._reasoning = {}

    def check(self, body):
        super().check(body)
        # api/create-chat-completion, and guides/json_mode
        form = body.get("response_format", {}).get("type", "text")
        require(form in ("text", "json_object"), "This response_format type is unavailable now")
        require(form == "text" or "json" in self.read(body).text.lower(), "Prompt must contain the word 'json'.")
        require(not is_forced(body), "Thinking mode does not support this tool_choice")
        # guides/thinking_mode, "Tool Calls"
        for message in body["messages"] if body.get("tools") else []:
            if message["role"] == "assistant" and (given := self._reasoning.get(self._key(message))):
                is_back = message.get("reasoning_content") in given
                require(is_back, "The `reasoning_content` in the thinking mode must be passed back to the API.")

    def _key(self, message):
        return message["tool_calls"][0]["id"] if message.get("tool_calls") else text_in(message["content"])

    def add_reasoning(self, body, message):
        """Between one call and the next it often has nothing to think."""
        is_obvious = body["messages"][-1]["role"] == "tool" and "tool_calls" in message
        message["reasoning_content"] = "" if is_obvious else self.sign()
        self._reasoning.setdefault(self._key(message), []).append(message["reasoning_content"])

    def deltas(self, message):
        yield from ({"reasoning_content": piece} for piece in ["", *halves(message["reasoning_content"])])
        yield from super().deltas(message)

    def error(self, message):
        return openai_error(message, "invalid_request_error")

    def overflow(self, tokens):
        return self.error(f"This model's maximum context length is {self.context} tokens. You requested {tokens}.")
