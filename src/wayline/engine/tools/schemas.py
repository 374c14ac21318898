"""Read a JSON schema, list it in a prompt's few words, and rewrite it so that every provider takes it."""

import math
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urldefrag

KEYS_ARE = "x-keys-are"
"""In the schema of an object whose keys differ from call to call: a word for them, such as `column`."""
TABLE = "stored table"
"""The title of the option by which a parameter takes a table, and of a result that is one."""
TABLE_NAME = {"type": "string", "title": TABLE, "description": "A table's name, which starts with stored:table:"}


def has(schema: Any, key: str) -> bool:
    return isinstance(schema, dict) and bool(schema.get(key))


def options_of(schema: Any) -> list[Any]:
    return next((schema[key] for key in ("anyOf", "oneOf") if has(schema, key)), [])


def part_of(schema: Any, key: str | int) -> Any:
    """Return the schema of an object's field or of an array's item, among all of a schema's options."""
    parts = []
    for option in (each for each in (schema, *options_of(schema)) if isinstance(each, dict)):
        if isinstance(key, str):
            part = option.get("properties", {}).get(key, option.get("additionalProperties"))
        else:
            part = next(iter(option.get("prefixItems", ())[key:]), option.get("items"))
        if isinstance(part, dict):
            parts += options_of(part) or [part]
    return {"anyOf": parts}


def takes_only_rows(schema: Any) -> bool:
    return kinds_of(schema) - {"null"} == {"array"} and bool(kinds_of(part_of(schema, 0)) & {"object", "any"})


def fields_text(schema: dict[str, Any]) -> str:
    required = schema.get("required", [])
    fields = schema.get("properties", {}).items()
    return ", ".join(f"{name}{'' if name in required else '?'}: {type_text(kind)}" for name, kind in fields)


def parameters_text(schema: dict[str, Any]) -> str:
    """List the parameters, with `**others` if the schema says that it takes further names."""
    others = [f"**{pattern}: {type_text(kind)}" for pattern, kind in schema.get("patternProperties", {}).items()]
    if (more := schema.get("additionalProperties", False)) is not False:
        others.append(f"**others: {type_text(more)}")
    return ", ".join(filter(None, [fields_text(schema), *others]))


def type_text(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if schema.get("title") == TABLE:
        return "table"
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


Schema = dict[str, Any]
_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames", "additionalItems")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_UNSENT = ("$ref", "$schema", "$id", "$anchor", "$comment", "$defs", "definitions")
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "if", "then", "else", "not", "enum", "dependentSchemas", "description")
_MOST_REFERENCES = 2000
"""Definitions that use each other twice over would otherwise grow without bound."""


class DanglingReference(ValueError):
    """Its argument is the reference."""


def shown_parameters(schema: Schema) -> tuple[Schema, str]:
    """One object that lists every parameter, and a sentence on which go together if there is a choice."""
    whole = inlined(schema)
    shown: Schema = {"type": "object", "properties": {}, **_with_branches(whole)} | {"type": "object"}
    for name in shown.get("required", []):
        shown["properties"].setdefault(name, {})
    options = [_with_branches(option).get("required", []) for option in options_of(whole) if isinstance(option, dict)]
    sets = [" and ".join(name for name in names if name not in shown.get("required", [])) for names in options]
    choice = f"Give {'; or '.join(dict.fromkeys(sets))}." if len(set(sets)) > 1 and all(sets) else ""
    return {key: value for key, value in shown.items() if key not in _NOT_AT_THE_TOP}, choice


def inlined(schema: Schema) -> Schema:
    """Rewrite a schema in draft 2020-12 with no references. Where one would go in a circle, anything is allowed."""
    rewritten = _Rewriting(schema).of(schema, (id(schema),), keeps_title=False)
    return rewritten if isinstance(rewritten, dict) else {}


class _Rewriting:
    def __init__(self, root: Schema) -> None:
        self._root, self._references = root, 0

    def of(self, schema: Any, outer: tuple[int, ...], *, keeps_title: bool) -> Any:
        """An option keeps its title, which may be all that tells it from the others."""
        if not isinstance(schema, dict):
            return schema
        own = {key: value for key, value in schema.items() if key not in _UNSENT and (keeps_title or key != "title")}
        for key, value in own.items():
            if key in _LISTS and isinstance(value, list):
                own[key] = [self.of(item, outer, keeps_title=key in ("anyOf", "oneOf")) for item in value]
            elif key in _MAPS and isinstance(value, dict):
                own[key] = {name: self.of(item, outer, keeps_title=False) for name, item in value.items()}
            elif key in _ONE:
                own[key] = self.of(value, outer, keeps_title=False)
        parts = own.pop("allOf", None) or []
        if isinstance(reference := schema.get("$ref"), str):
            target = self._target(reference)
            self._references += 1
            if id(target) not in outer and self._references <= _MOST_REFERENCES:
                parts = [self.of(target, (*outer, id(target)), keeps_title=keeps_title), *parts]
        return _merged([*parts, _in_todays_words(own)])

    def _target(self, reference: str) -> Any:
        from referencing import Registry, Resource
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        base = urldefrag(str(self._root.get("$id", ""))).url
        resource = Resource.from_contents(self._root, DRAFT202012)
        try:
            return Registry().with_resource(base, resource).resolver(base).lookup(reference).contents
        except (Unresolvable, TypeError, ValueError):
            raise DanglingReference(reference) from None


def _in_todays_words(schema: Schema) -> Schema:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "pattern" in schema and not _is_plain_pattern(schema["pattern"]):
        schema["description"] = f"{schema.get('description', '')} It matches {schema.pop('pattern')}".strip()
    for key in [key for key, value in schema.items() if isinstance(value, float) and not math.isfinite(value)]:
        del schema[key]  # JSON has no infinity
    for key, kind in (("required", list), ("properties", dict), ("enum", list), ("type", str | list)):
        if key in schema and not isinstance(schema[key], kind):  # such as `"required": null`
            del schema[key]
    return schema


def _is_plain_pattern(pattern: Any) -> bool:
    """Providers refuse what Python's `re` does, such as `\\p{L}`."""
    try:
        re.compile(pattern)
    except (re.error, TypeError):
        return False
    return True


def _merged(parts: Iterable[Any]) -> Schema:
    """Merge schemas that must all hold into one. Where two set the same keyword, the later is shown."""
    merged: Schema = {}
    for part in (part for part in parts if isinstance(part, dict)):
        properties, required = dict(merged.get("properties", {})), merged.get("required", [])
        merged |= part
        for name, own in part.get("properties", {}).items():
            properties[name] = _merged([properties[name], own]) if name in properties else own
        if "properties" in merged:
            merged["properties"] = properties
        if "required" in merged:
            merged["required"] = list(dict.fromkeys([*required, *merged["required"]]))
    return merged


def _with_branches(schema: Schema) -> Schema:
    """Return the schema with its own properties, and those of each alternative and condition."""
    options = [
        _with_branches(each) for key in ("anyOf", "oneOf") for each in schema.get(key) or () if isinstance(each, dict)
    ]
    dependent = [each for key in ("dependentSchemas", "dependencies") for each in (schema.get(key) or {}).values()]
    conditional = [schema.get("if"), schema.get("then"), schema.get("else"), *dependent]
    own = schema.get("properties", {})
    kinds: dict[str, list[Any]] = {}
    for branch in (*options, *(_with_branches(each) for each in conditional if isinstance(each, dict))):
        for name, kind in branch.get("properties", {}).items():
            if name not in own and kind not in kinds.setdefault(name, []):
                kinds[name].append(kind)
    more = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in kinds.items()}
    shown = {**schema, "properties": {**own, **more}}
    in_every = [name for name in shown["properties"] if options and all(name in o.get("required", []) for o in options)]
    return _merged([shown, {"required": in_every}]) if in_every else shown
