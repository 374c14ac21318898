"""Read a JSON schema: as the few words that a prompt lists, and for the defaults that an argument may leave out."""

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


def without_defaults(value: Any, schema: Any, *, is_harmless: bool) -> Any:
    """At any depth, drop an optional value that equals its declared default, or is a null that is not allowed.

    Such a null stays where the default is something else, unless the call `is_harmless`: it may come from a lookup
    that found nothing, and `deploy(target=None)` must not go to the default target.
    """
    if isinstance(value, list) and (items := _only(schema, "items")):
        return [without_defaults(item, items["items"], is_harmless=is_harmless) for item in value]
    if not isinstance(value, dict) or not (record := _only(schema, "properties")):
        return value
    properties, required = record["properties"], record.get("required", [])
    return {
        name: without_defaults(item, properties.get(name), is_harmless=is_harmless)
        for name, item in value.items()
        if name in required or not _says_nothing(item, properties.get(name), is_harmless)
    }


def _only(schema: Any, key: str) -> dict[str, Any] | None:
    """The schema, or its one option, that has this keyword."""
    having = [each for each in (schema, *options_of(schema)) if isinstance(each, dict) and key in each]
    return having[0] if having and (having[0] is schema or len(having) == 1) else None


def _says_nothing(value: Any, schema: Any, is_harmless: bool) -> bool:
    if not isinstance(schema, dict):
        return False
    default = schema.get("default")
    if "default" in schema and value == default and isinstance(value, bool) == isinstance(default, bool):
        return True
    return value is None and not _allows_null(schema) and (default is None or is_harmless)


def _allows_null(schema: dict[str, Any]) -> bool:
    if "enum" in schema:
        return None in schema["enum"]
    return bool(schema.get("nullable") or kinds_of(schema) & {"null", "any"})
