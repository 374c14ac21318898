"""Gemini's own API, as of Gemini 3. Pages are under ai.google.dev/."""

import re

from tests.models.strict.brain import Prompt
from tests.models.strict.server import StrictServer, halves, require, text_in

SCHEMA_FIELDS = {"type", "format", "title", "description", "nullable", "enum", "default", "example", "anyOf"}
SCHEMA_FIELDS |= {"properties", "required", "minProperties", "maxProperties", "propertyOrdering"}
SCHEMA_FIELDS |= {"items", "minItems", "maxItems", "minLength", "maxLength", "pattern", "minimum", "maximum"}


def camel(fields):
    """The API takes a field's name in either spelling."""
    return {re.sub(r"_(\w)", lambda match: match[1].upper(), name): value for name, value in fields.items()}


def check_schema(schema, place):
    """`parameters` and `responseSchema` are a subset of OpenAPI: api/caching#Schema."""
    schema = camel(schema)
    kind = schema.get("type", "").upper()
    require(schema.keys() <= SCHEMA_FIELDS, f"Unknown name {sorted(schema.keys() - SCHEMA_FIELDS)} at '{place}'")
    require(kind or "anyOf" in schema, f"{place}: schema didn't specify the schema type field")
    if "enum" in schema:
        require(all(isinstance(value, str) for value in schema["enum"]), f"Invalid value at '{place}.enum' (STRING)")
    require(kind != "ARRAY" or schema.get("items"), f"{place}.items: missing field.")
    properties = schema.get("properties", {})
    require(set(schema.get("required", [])) <= properties.keys(), f"{place}.required: property is not defined")
    inner = [*properties.items(), *enumerate(schema.get("anyOf", []))]
    for name, child in [*inner, *([("items", schema["items"])] if "items" in schema else [])]:
        is_empty = child.get("type", "").upper() == "OBJECT" and not child.get("properties")
        require(not is_empty, f"{place}.{name}.properties: should be non-empty for OBJECT type")
        check_schema(child, f"{place}.{name}")


def check_signatures(steps, signed):
    """gemini-api/docs/thought-signatures. Nothing binds a signature to the prompt before it.

    Args:
        steps: For each step since the user last wrote, the name and the signature of its first call.
        signed: The name of the call that each signature was given with.
    """
    for name, signature in steps:
        # The API lets this word stand in for a call that it did not make. It made all of ours.
        is_there = signature and signature != "skip_thought_signature_validator"
        require(is_there, f"Function call `{name}` is missing a thought_signature in functionCall parts.")
        require(signed.get(signature) == name, "Corrupted thought signature.")


def google_error(message):
    return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def too_long(tokens, context):
    return f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({context})."


def declarations(body):
    return [camel(one) for tool in body.get("tools", []) for one in camel(tool).get("functionDeclarations", [])]


def calling_mode(body):
    return camel(camel(body.get("toolConfig", {})).get("functionCallingConfig", {})).get("mode", "AUTO").upper()


class Gemini(StrictServer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._signed = {}

    def check(self, body):
        self._check_settings(body)
        # api/generate-content, and gemini-api/docs/function-calling
        require(body.get("contents"), "contents is not specified")
        waiting, steps, before = [], [], None
        for content in body["contents"]:
            role, parts = content.get("role"), [camel(part) for part in content.get("parts", [])]
            require(role in ("user", "model"), "Please use a valid role: user, model.")
            require(parts, "contents.parts must not be empty.")
            require(all(any(part.values()) for part in parts), "parts.data: required oneof field must be initialized")
            results = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
            is_paired = sorted(results) == sorted(waiting)
            require(is_paired, "Please ensure that each function call part has its function response part next.")
            calls = [part for part in parts if "functionCall" in part]
            waiting = [part["functionCall"]["name"] for part in calls]
            if calls:
                require(before == "user", "Please ensure that function call turn comes immediately after a user turn.")
                steps.append((waiting[0], calls[0].get("thoughtSignature")))
            elif role == "user" and not results:
                steps = []
            for part in parts:
                is_ours = part.get("thoughtSignature") in [None, "skip_thought_signature_validator", *self.signatures]
                require(is_ours, "Corrupted thought signature.")
            before = role
        require(before == "user", "Please ensure that multiturn requests end with a user role or a function response.")
        check_signatures(steps, self._signed)

    def _check_settings(self, body):
        # api/generate-content#generationconfig
        config = camel(body.get("generationConfig", {}))
        require(0 <= config.get("temperature", 1) <= 2, "temperature must be in the range [0.0, 2.0].")
        is_json = config.get("responseMimeType") == "application/json"
        if "responseSchema" in config:
            check_schema(config["responseSchema"], "response_schema")
        if "responseSchema" in config or "responseJsonSchema" in config:
            require(is_json, "A response schema needs the response mime type 'application/json'.")
        require(not (is_json and calling_mode(body) == "ANY"), "Forced function calling with JSON is unsupported")
        # api/caching#FunctionDeclaration
        require(declarations(body) or calling_mode(body) != "ANY", "Function calling config is set without functions.")
        for function in declarations(body):
            require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,63}", function["name"], re.A), "Invalid function name.")
            if function.get("parameters"):
                check_schema(function["parameters"], f"{function['name']}.parameters")

    def read(self, body):
        turns = []
        for content in body["contents"]:
            for part in map(camel, content["parts"]):
                if "functionResponse" in part:
                    turns.append(("tool", " ".join(map(str, part["functionResponse"]["response"].values()))))
                elif part.get("text") and not part.get("thought"):
                    turns.append(("user" if content["role"] == "user" else "assistant", part["text"]))
        tools = [] if calling_mode(body) == "NONE" else [function["name"] for function in declarations(body)]
        return Prompt(text_in(body.get("systemInstruction", {}).get("parts")), turns, tools)

    def write(self, body, say, tokens):
        """The signature is on the first call, or else on the last part."""
        text = [{"text": say.text}] if say.text else []
        calls = [{"functionCall": {"id": self.new_id("fc"), "name": name, "args": args}} for name, args in say.calls]
        (calls or text)[0]["thoughtSignature"] = signature = self.sign()
        self._signed[signature] = say.calls[0][0] if calls else None
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 12, "thoughtsTokenCount": 8}
        return {
            "candidates": [{"content": {"role": "model", "parts": text + calls}, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {**usage, "totalTokenCount": tokens + 20},
            "modelVersion": "gemini-3.8-flash",
            "responseId": self.new_id("r"),
        }

    def events(self, reply):
        """A text's signature comes last, in a part with no text."""
        ending = {"text": ""}
        for part in reply["candidates"][0]["content"]["parts"]:
            pieces = [{"text": piece} for piece in halves(part["text"])] if "text" in part else [part]
            if "text" in part:
                ending = {**part, "text": ""}
            for piece in pieces:
                candidate = {"content": {"role": "model", "parts": [piece]}, "index": 0}
                yield {**reply, "candidates": [candidate]}
        yield {**reply, "candidates": [{**reply["candidates"][0], "content": {"role": "model", "parts": [ending]}}]}

    def error(self, message):
        return google_error(message)

    def overflow(self, tokens):
        return google_error(too_long(tokens, self.context))
