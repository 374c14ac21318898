"""Our check never ends a run, and never refuses what a JSON schema allows."""

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import StructuredTool

from tests.kit import records
from wayline import Plan, ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.nodes import Toolbox
from wayline.testing import ScriptedModel, call

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def echo(schema):
    return StructuredTool(name="echo", description="Echoes.", args_schema=schema, func=lambda **args: args)


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def observed(schema, args, **settings):
    result = build_agent(ScriptedModel([call("echo", **args), "Done."]), [echo(schema)], **settings).invoke("go")
    return records(result, "observation")[0]


KEYS = st.sampled_from(["a", "b", "title", "config", "properties", "self"])
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["x", "7", "[1]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
LEAVES = st.one_of(
    st.booleans(),
    st.sampled_from([{}, {"$ref": "#"}, {"$ref": "#/$defs/one"}, {"minimum": 2}, {"pattern": "^x"}]),
    st.builds(lambda kind: {"type": kind}, st.sampled_from(["string", "integer", "null", "array", ["string", "null"]])),
    st.builds(lambda value: {"type": "integer", "default": value}, DATA),
    st.builds(lambda values: {"enum": values}, st.lists(DATA, min_size=1, max_size=2)),
)


def objects(inner):
    optional = {"required": st.lists(KEYS, max_size=2, unique=True), "additionalProperties": inner}
    optional["patternProperties"] = st.fixed_dictionaries({"^[ab]$": inner})
    return st.fixed_dictionaries({"properties": st.dictionaries(KEYS, inner, max_size=3)}, optional=optional)


def combined(inner):
    return st.builds(
        lambda key, parts: {key: parts},
        st.sampled_from(["anyOf", "oneOf", "allOf"]),
        st.lists(inner, min_size=1, max_size=2),
    )


INNER = st.recursive(
    LEAVES, lambda s: objects(s) | combined(s) | st.builds(lambda items: {"items": items}, s), max_leaves=4
)
ROOTS = st.builds(
    lambda own, more: {**own, **more, "$defs": {"one": TEXT}},
    objects(INNER) | st.just({}),
    combined(objects(INNER)) | st.just({}),
)


@settings(max_examples=300)
@given(ROOTS, st.lists(st.dictionaries(KEYS, DATA, max_size=3), min_size=3, max_size=3))
def test_the_check_agrees_with_the_library(schema, samples):
    tool, library = Toolbox.of([echo(schema)])["echo"], jsonschema.Draft202012Validator(schema)
    jsonschema.Draft202012Validator.check_schema(tool.schema)
    assert not tool.schema.keys() & {"anyOf", "oneOf", "allOf"} and "'$ref'" not in str(tool.schema)
    for branch in [schema, *(part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ()))]:
        assert all(
            f"{name}:" in tool.signature or f"{name}?:" in tool.signature for name in branch.get("properties", ())
        )
    for args in samples:
        bound = tool.bind(args)
        assert bool(tool.problems(bound)) != library.is_valid(bound)
        assert bound == args or not library.is_valid(args)


PAIR = record(at={"type": "array", "items": [NUMBER, TEXT], "additionalItems": False})
EITHER = {"anyOf": [record(["id"], id=NUMBER), record(["mail"], mail=TEXT)]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$schema": DRAFT_7, **PAIR}, {"at": [1, "a"]}, {"at": ["a", 1]}),
        (PAIR, {"at": [1, "a"]}, {"at": [1, "a", 2]}),
        ({"$schema": DRAFT_4, "properties": {"n": {"minimum": 1, "exclusiveMinimum": True}}}, {"n": 2}, {"n": 1}),
        (record(name={"pattern": r"^\p{L}+$"}), {"name": "Zoë"}, {"name": "R2"}),
        (record(name={"pattern": r"^(?<first>\W)$"}), {"name": "é"}, {"name": "e"}),
        (record(price={"multipleOf": 0.01}), {"price": 19.99}, {"price": 19.995}),
        (record(["note"], note={**TEXT, "nullable": True}), {"note": None}, {"note": []}),
        (EITHER, {"mail": "a@b"}, {}),
        ({"$ref": "#/definitions/it", "definitions": {"it": record(["a"], a=TEXT)}}, {"a": "x"}, {}),
        ({**record(dryRun={"type": "boolean"}), "required": None}, {"other": 1}, {"dry_run": True}),
        ({**record(a=TEXT), "additionalProperties": False}, {"a": "x"}, {"b": "x"}),
        ({**record(a=TEXT, b=TEXT), "dependentRequired": {"a": ["b"]}}, {"a": "x", "b": "y"}, {"a": "x"}),
        (record(config=TEXT, run_manager=TEXT), {"config": "staging", "run_manager": "me"}, {"config": []}),
    ],
)
def test_each_dialect_is_read_as_it_is_meant(schema, good, bad):
    assert observed(schema, good).value == good and observed(schema, bad).status == "invalid"
    jsonschema.Draft202012Validator.check_schema(Toolbox.of([echo(schema)])["echo"].schema)


@pytest.mark.parametrize(
    "broken", [{"type": "text"}, {"pattern": "("}, {"minimum": "1"}, {"patternProperties": {"(": {}}}]
)
def test_what_cannot_be_checked_is_left_to_the_tool(broken):
    assert {observed(record(a=broken), {"a": value}).status for value in ("x", 2, {"k": 1})} == {"done"}


def test_a_default_and_a_null_count_as_left_out():
    schema = record(a={**TEXT, "default": None}, b=TEXT, n={"minimum": 1, "default": 0}, more=record(c=TEXT))
    assert observed(schema, {"a": None, "b": None, "n": 0, "more": {"c": None}}).value == {"more": {}}


def test_a_null_never_picks_another_default_for_a_write():
    schema = record(target={**TEXT, "default": "production"})
    assert observed(schema, {"target": None}).status == "invalid"
    assert observed(schema, {"target": None}, tool_policy=ToolPolicy(read_only=True)).value == {}


def test_the_planner_sees_every_parameter_and_a_program_can_use_it():
    tool = echo({**EITHER, "allOf": [record(mode={"const": "fast"})]})
    shown = Toolbox.of([tool])["echo"].signature
    assert shown == "echo(mode?: 'fast', id?: number, mail?: string): Echoes. Give id; or mail."
    program = Plan.from_python('first = echo(id=1)\nanswer = echo(id=first["id"] + 1)["id"]')
    assert build_agent(ScriptedModel(), [tool], plan=program).invoke("go")["answer"] == "2"


@pytest.mark.parametrize("reference", ["#/$defs/Gone", "other.json#/a"])
def test_a_dangling_reference_names_its_tool(reference):
    with pytest.raises(AuthorError, match=r"the tool 'echo' refers to .*, which is not in it"):
        build_agent(ScriptedModel(), [echo(record(a={"$ref": reference}))])


def test_definitions_that_use_each_other_stay_small():
    levels = {f"d{n}": record(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(40)}
    assert (
        len(str(Toolbox.of([echo({"$ref": "#/$defs/d0", "$defs": {**levels, "d40": TEXT}})])["echo"].schema)) < 200_000
    )
