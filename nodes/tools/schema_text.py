"""A JSON schema in few words, as a prompt lists it."""

from typing import Any

KEYS_ARE = "x-keys-are"
"""In the schema of an object whose keys differ from call to call: a word for them, such as `column`."""


def has(schema: Any, key: str) -> bool:
    return isinstance(schema, dict) and bool(schema.get(key))


def options_of(schema: Any) -> list[Any]:
    return next((schema[key] for key in ("anyOf", "oneOf") if has(schema, key)), [])


def fields_text(schema: dict[str, Any]) -> str:
    required = schema.get("required", [])
    fields = schema.get("properties", {}).items()
    return ", ".join(f"{name}{'' if name in required else '?'}: {type_text(kind)}" for name, kind in fields)


def parameters_text(schema: dict[str, Any]) -> str:
    """With `**others` if the schema says that it takes further names."""
    others = [f"**{pattern}: {type_text(kind)}" for pattern, kind in schema.get("patternProperties", {}).items()]
    if (more := schema.get("additionalProperties", False)) is not False:
        others.append(f"**others: {type_text(more)}")
    return ", ".join(filter(None, [fields_text(schema), *others]))


def type_text(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if has(schema, "enum"):
        return "|".join(map(repr, schema["enum"]))
    if "const" in schema:
        return repr(schema["const"])
    if has(schema, "properties"):
        return f"{{{fields_text(schema)}}}"
    if has(schema, KEYS_ARE):
        return f"{{<{schema[KEYS_ARE]}>: {type_text(schema.get('additionalProperties'))}}}"
    if options := options_of(schema):
        return "|".join(map(type_text, options))
    if has(schema, "prefixItems"):
        return f"[{', '.join(map(type_text, schema['prefixItems']))}]"
    if has(schema, "items"):
        return f"[{type_text(schema['items'])}]"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else "|".join(kind)


def kinds_of(schema: Any) -> set[str]:
    """The JSON types that a schema allows at its top."""
    if options := options_of(schema):
        return set().union(*map(kinds_of, options))
    implied = "object" if has(schema, "properties") else "array" if has(schema, "items") else "any"
    kind = schema["type"] if has(schema, "type") else implied
    return {kind} if isinstance(kind, str) else set(kind)
