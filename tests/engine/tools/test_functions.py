"""What the model is shown is what the function gets."""

import asyncio
import functools
import inspect
import itertools
import keyword
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import date
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict, Unpack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import wrap_tool_call
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, tool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, Field

from tests.kit import plan, records, step
from wayline import Plan, ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.nodes import Toolbox
from wayline.testing import ScriptedModel, call

if TYPE_CHECKING:
    from decimal import Decimal


def made(given):
    [one] = Toolbox.of([given]).values()
    return one


def invoked(agent, input):
    return agent.invoke(input)


def observed(given, args, run=invoked, **settings):
    model = ScriptedModel([call(made(given).name, **args), "Done."])
    [observation] = records(run(build_agent(model, [given], **settings), {"task": "go"}), "observation")
    return observation


TRAPS = """config args kwargs self cls callbacks run_manager runtime input tool_input func name schema json copy
model_config model_fields _id __x title type properties default p0 p1 v__args 城市 tool_call_id state"""
ORDINARY = st.from_regex(r"[a-z][a-z_]{0,5}", fullmatch=True).filter(lambda name: not keyword.iskeyword(name))
NAMES = st.sampled_from(TRAPS.split()) | ORDINARY
VALUES = {
    int: st.integers(-9, 9),
    str: st.text("ab#{", max_size=3),
    bool: st.booleans(),
    list[int]: st.lists(st.integers(0, 3), max_size=2),
    dict[str, str]: st.dictionaries(st.sampled_from(["title", "k"]), st.just("v")),
    int | None: st.none() | st.integers(0, 3),
}
KINDS = [Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY]


@st.composite
def signatures(draw):
    """A signature, arguments for it by their shown names, and what the function must then see."""
    names = draw(st.lists(NAMES, max_size=6, unique=True))
    variable = draw(st.sets(st.sampled_from([Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD])))
    kinds = sorted([*variable, *(draw(st.sampled_from(KINDS)) for _ in names)][: len(names)])
    parameters, args, seen, has_defaults = [], {}, {}, False
    for name, kind in zip(names, kinds, strict=True):
        hint = draw(st.sampled_from(list(VALUES)))
        if kind is Parameter.VAR_KEYWORD:
            args |= seen.setdefault(name, draw(st.dictionaries(st.sampled_from(["X-1", "Other"]), VALUES[hint])))
            parameters.append(Parameter(name, kind, annotation=hint))
        elif kind is Parameter.VAR_POSITIONAL:
            args[name] = list(seen.setdefault(name, tuple(draw(st.lists(VALUES[hint], max_size=2)))))
            parameters.append(Parameter(name, kind, annotation=hint))
        else:
            has_defaults = (has_defaults and kind is not Parameter.KEYWORD_ONLY) or draw(st.booleans())
            seen[name] = default = draw(VALUES[hint]) if has_defaults else Parameter.empty
            shown = draw(st.sampled_from([name, name, f"{name}-alias"]))
            if not has_defaults or draw(st.booleans()):
                seen[name] = args[shown] = draw(VALUES[hint])
            annotation = hint if shown == name else Annotated[hint, Field(alias=shown)]
            parameters.append(Parameter(name, kind, default=default, annotation=annotation))
    return inspect.Signature(parameters), args, seen


def callable_of(signature, form, log):
    def record(*args, **kwargs):
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        log.append(dict(bound.arguments))
        return "ok"

    async def coroutine(*args, **kwargs):
        return record(*args, **kwargs)

    def generator(*args, **kwargs):
        yield record(*args, **kwargs)

    function = {"async": coroutine, "decorated": coroutine, "generator": generator}.get(form, record)
    function.__signature__, function.__name__, function.__doc__ = signature, "work", "Works."
    if form == "decorated":
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    return functools.partial(function) if form == "partial" else function


@settings(max_examples=120)
@given(signatures(), st.sampled_from(["plain", "async", "decorated", "generator", "partial"]), st.booleans())
def test_any_signature_gets_what_was_shown(case, form, is_async):
    (signature, args, seen), log = case, []
    function = callable_of(signature, form, log)
    schema = made(function).schema
    assert len(schema["properties"]) == sum(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values())
    assert set(schema.get("required", ())) <= set(args)
    assert set(args) <= set(schema["properties"]) or schema["additionalProperties"]
    agent = build_agent(ScriptedModel([call("work", **args), "Done."]), [function])
    result = asyncio.run(agent.ainvoke("go")) if is_async else agent.invoke("go")
    assert (log, result["stop_reason"]) == ([seen], "done")


def deploy(config: str = "production", args: list[str] | None = None, callbacks: str = "", run_manager: str = ""):
    """Deploys."""
    return [config, args, callbacks, run_manager]


def find(self: str, /, *ids: int, **filters: str):
    """Finds."""
    return [self, ids, filters]


def send(sender: Annotated[str, Field(alias="from")], count: int = Field(3, description="How many")):
    """Sends."""
    return [sender, count]


@pytest.mark.parametrize("wrap", [lambda function: function, tool], ids=["function", "@tool"])
@pytest.mark.parametrize(
    ("function", "args", "value"),
    [
        (
            deploy,
            {"config": "staging", "args": ["-v"], "callbacks": "a", "run_manager": "b"},
            ["staging", ["-v"], "a", "b"],
        ),
        (find, {"self": "me", "ids": [1, 2], "colour": "red"}, ["me", [1, 2], {"colour": "red"}]),
        (send, {"from": "ann"}, ["ann", 3]),
    ],
)
def test_names_and_kinds_that_langchain_loses(run, wrap, function, args, value):
    assert observed(wrap(function), args, run).value == value


def test_a_schema_of_the_users_own_with_aliases_and_a_config():
    class Mail(BaseModel):
        sender: str = Field("nobody", alias="from", exclude=True)
        config: str = "production"

    def mail(sender, config):
        return [sender, config]

    given = StructuredTool.from_function(mail, description="Mails.", args_schema=Mail)
    assert list(made(given).parameters) == ["from", "config"]
    assert observed(given, {"from": "ann", "config": "staging"}).value == ["ann", "staging"]
    assert observed(given, {"sender": "ann"}).status == "invalid"


def test_what_is_injected_is_neither_shown_nor_taken_from_a_model():
    def work(n: int, config: RunnableConfig | None = None, runtime: ToolRuntime = None, callbacks=None, **more):
        return [n, "configurable" in config, runtime.tool_call_id != "", isinstance(callbacks, BaseCallbackManager)]

    assert list(made(work).parameters) == ["n"]
    assert observed(work, {"n": 1}).value == [1, True, True, True]
    assert [observed(work, {"n": 1, name: {}}).status for name in ("config", "runtime")] == ["invalid"] * 2


def test_middleware_gives_what_is_marked_as_injected():
    def greet(word: str, user: Annotated[str, InjectedToolArg]):
        return f"{word} {user}"

    @wrap_tool_call
    def as_ann(request, handler):
        return handler(
            request.override(tool_call={**request.tool_call, "args": {**request.tool_call["args"], "user": "ann"}})
        )

    observation = observed(greet, {"word": "Hi", "user": "bob"}, middleware=[as_ann])
    assert (observation.value, observation.args) == ("Hi ann", {"word": "Hi"})
    passing = wrap_tool_call(lambda request, handler: handler(request))
    assert observed(greet, {"word": "Hi", "user": "bob"}, middleware=[passing]).status == "invalid"


def test_a_partial_hides_what_it_fixes_and_keeps_its_functions_policy():
    @ToolPolicy(needs_approval=True)
    def query(database: sqlite3.Connection, text: str, tenant: str, **options: str):
        """Queries."""
        return [text, tenant]

    bound = functools.partial(query, None, tenant="ours")
    assert (made(bound).signature, made(bound).policy.needs_approval) == (
        "query(text: string, **others: string): Queries.",
        True,
    )
    free = {"tool_policy": {"query": ToolPolicy(needs_approval=False)}}
    assert observed(bound, {"text": "a"}, **free).value == ["a", "ours"]
    assert observed(bound, {"text": "a", "tenant": "theirs"}, **free).status == "invalid"
    assert made(functools.update_wrapper(bound, query)).parameters.keys() == {"text"}


@dataclass(frozen=True)
class Converter:
    """Converts money."""

    rate: float

    async def __call__(self, amount: float) -> float:
        return amount * self.rate

    def back(self, amount: float) -> float:
        return amount / self.rate


def test_objects_and_methods(run):
    assert made(Converter(2)).signature == "Converter(amount: number) -> number: Converts money."
    assert observed(ToolPolicy(read_only=True)(Converter(2)), {"amount": 3}, run).value == 6
    assert observed(ToolPolicy(read_only=True)(Converter(2).back), {"amount": 3}, run).read_only


class Options(TypedDict):
    day: date
    note: NotRequired[str]


def test_typed_dicts_as_parameters_results_and_unpacked():
    def book(first: Options, **options: Unpack[Options]) -> list[Options]:
        return [first, {**options, "day": options["day"].replace(day=2)}]

    record = "{day: string, note?: string}"
    assert made(book).signature.startswith(f"book(first: {record}, day: string, note?: string) -> [{record}]")
    args = {"first": {"day": "2026-01-01"}, "day": "2026-01-01"}
    assert observed(book, args).value == [{"day": "2026-01-01"}, {"day": "2026-01-02"}]


def test_a_default_is_the_functions_own_object_and_a_return_type_need_not_resolve():
    seen, lock = [], threading.Lock()

    def note(text: str, into: list = seen, guard: threading.Thread = lock) -> "Decimal":
        into.append((text, guard))

    assert observed(note, {"text": "a"}).status == "done" and seen == [("a", lock)]
    assert list(made(note).parameters) == ["text", "into"]


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def test_generators_give_their_items(run):
    def pages(n: int) -> Iterator[int]:
        yield from range(n)

    @logged
    async def rows(n: int) -> AsyncIterator[int]:
        for row in range(n):
            yield row

    class Own(BaseTool):
        name: str = "own"
        description: str = "Counts."

        async def _run(self, n: int):
            return list(range(n))

    assert made(rows).signature.startswith("rows(n: integer) -> [integer]")
    assert [observed(each, {"n": 2}, run).value for each in (pages, rows, tool(rows, description="R"), Own())] == [
        [0, 1]
    ] * 4


@pytest.mark.parametrize("form", ["decorated", "generator"])
def test_late_work_is_held_to_the_timeout_and_ends(run, form):
    ended = threading.Event()

    @logged
    async def decorated():
        try:
            await asyncio.sleep(60)
        finally:
            ended.set()

    def generator():
        try:
            for n in itertools.count():
                time.sleep(0.001)
                yield n
        finally:
            ended.set()

    observation = observed(locals()[form], {}, run, tool_policy=ToolPolicy(timeout=0.1))
    assert "no result within 0.1 seconds" in observation.value and ended.wait(5)


def test_a_late_coroutine_runs_on_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def is_here():
            return asyncio.get_running_loop() is loop

        def where():
            return is_here()

        return await build_agent(ScriptedModel(), [where], plan=plan(step("E1", "where"), answer="#E1")).ainvoke("go")

    assert asyncio.run(main())["answer"] == "true"


def price(amount: "Decimal"): ...
def rows_of(database: sqlite3.Connection): ...
def wrapper(*args, **kwargs): ...
def for_user(user: Annotated[str, InjectedToolArg]): ...


def with_schema(function, *names):
    schema = {"type": "object", "properties": {name: {} for name in names}}
    return StructuredTool(name="own", description="Own.", args_schema=schema, func=function)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (price, "'amount' in the tool 'price' cannot be found.*TYPE_CHECKING"),
        (rows_of, "cannot give 'database' to the tool 'rows_of'.*functools.partial"),
        (wrapper, "'wrapper' takes only.*functools.wraps"),
        (Converter.back, "instance.back"),
        (for_user, "'user' of the tool 'for_user'.*ToolRuntime"),
        (with_schema(lambda a: a, "a", "b"), "'own' has 'b', which its function does not take"),
        (with_schema(lambda a, b: a, "a"), "'own' needs 'b'"),
    ],
)
def test_what_cannot_work_is_refused_when_the_agent_is_built(given, message):
    with pytest.raises(AuthorError, match=message):
        build_agent(ScriptedModel(), [given])


DOCSTRINGS = {
    "numpy": """Moves money.

    Parameters
    ----------
    amount : int
        In cents,
        not euros.
    speed : {'slow', 'fast'}, optional
        How fast.

    Returns
    -------
    The receipt.
    """,
    "google": """Moves money.

    Args:
        amount (int): In cents,
            not euros.
        speed ({'slow', 'fast'}, optional): How fast.

    Returns:
        The receipt.
    """,
    "sphinx": """Moves money.

    :param int amount: In cents,
        not euros.
    :param speed: How fast. ({'slow', 'fast'}, optional)

    Returns: The receipt.
    """,
}


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_a_docstring_describes_each_parameter(style):
    def move(amount: int, speed: str = "slow"): ...

    move.__doc__ = DOCSTRINGS[style]
    assert made(move).description == "Moves money. Returns: The receipt."
    notes = [own["description"] for own in made(move).parameters.values()]
    assert notes == ["In cents, not euros.", "How fast. ({'slow', 'fast'}, optional)"]


@given(
    st.lists(
        st.sampled_from(["Args:", "Notes", "-----", "a : int", "  a: w1", "    w2", "b: w3", "", ":param a: w4", "w5"])
    )
)
def test_no_word_of_a_docstring_is_lost(lines):
    def work(a): ...

    work.__doc__ = "\n".join(["Works.", *lines])
    shown = made(work).signature
    assert all(shown.count(f"w{n}") == work.__doc__.count(f"w{n}") for n in range(1, 6))


def test_a_program_passes_any_name():
    program = Plan.from_python('answer = [deploy(config="staging")[0], find("me", colour="red")[2]]')
    result = build_agent(ScriptedModel(), [deploy, find], plan=program).invoke("go")
    assert result["answer"] == '["staging", {"colour": "red"}]'


@pytest.mark.parametrize("again", [{"amount": 50.0}, {"amount": "50"}, {"amount": 50, "note": ""}])
def test_a_write_in_doubt_is_known_however_it_is_spelled(again):
    paid = []

    def pay(amount: float, note: str = ""):
        paid.append(amount)
        raise TimeoutError("no reply")

    build_agent(ScriptedModel([call("pay", amount=50), call("pay", **again), "Unsure."]), [pay]).invoke("go")
    assert paid == [50]


def test_a_subclass_gets_its_config_or_is_refused():
    class Tagged(StructuredTool):
        team: str = "ops"

    class Logged(StructuredTool):
        def _run(self, *args, config: RunnableConfig, **kwargs):
            return super()._run(*args, config=config, **kwargs)

    def release(config: str = "production"):
        """Releases."""
        return config

    assert observed(Tagged.from_function(release), {"config": "staging"}).value == "staging"
    with pytest.raises(AuthorError, match="would not pass 'config'"):
        made(Logged.from_function(release))


def test_a_strict_model_takes_json_and_a_schema_holds_only_json():
    class Stay(BaseModel, strict=True):
        day: date
        nights: int = 1

    def book(stay: Stay, most: float = float("inf")):
        return stay.day.year

    assert "default" not in made(book).parameters["most"]
    assert observed(book, {"stay": {"day": "2026-01-02"}}).value == 2026
    assert observed(book, {"stay": {"day": "2026-01-02", "nights": "2"}}).status == "invalid"


def test_a_policy_shows_its_real_parameters():
    assert inspect.signature(ToolPolicy).parameters["timeout"].default == 120.0
