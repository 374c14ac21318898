"""Arguments that say no more than leaving them out would."""

from typing import Any

from wayline.nodes.tools.schema_text import kinds_of, options_of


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
