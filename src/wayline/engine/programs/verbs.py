"""The table of verbs: what a program can call besides its tools.

The checks, the sandbox, the planner's prompt and the pictures all read `VERBS`. A verb's effect is declared in
`state/programs/text.py`, because `Plan.parse` splits a program into steps with no engine at hand.
"""

import ast
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar, overload

from wayline.engine.model.briefing import for_step
from wayline.engine.model.chain import ask_json, closed_object
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.exchange import Reply
from wayline.engine.model.prompts import Prompts
from wayline.engine.model.setup import Setup
from wayline.engine.programs.language import reply_schema
from wayline.engine.run.branches import once
from wayline.engine.run.child import run_agent
from wayline.engine.run.scope import Scope
from wayline.state.calls import Outcome
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import find_object, read_value
from wayline.state.programs.text import VERB_EFFECTS, Effect
from wayline.state.strategy import Strategy
from wayline.state.values import as_text, clip

T = TypeVar("T")
TEXT = {"type": "string"}
_WORDS = {"yes": True, "true": True, "no": False, "false": False}


@dataclass(frozen=True)
class Verb:
    """One entry of the table."""

    signature: Callable[..., Any]
    """The public function of the verb's name, which editors and type checkers see."""
    unevaluated: Mapping[str, Callable[[ast.expr], Any]] = field(default_factory=dict)
    """The parameters that are read from the program's text before it runs. A reader refuses with `ValueError`."""
    is_allowed: Callable[[Strategy], bool] = lambda strategy: True
    """Whether a planner may use the verb under a strategy. A hand-written plan may use any."""
    prompt_line: Callable[[Prompts], str] = lambda prompts: ""
    """What the planner is told about the verb."""
    drawn_as: str | None = None
    """The kind of box that a call gets in a picture. A verb that ends or groups is drawn by its effect."""
    arguments: Callable[..., dict[str, Any]] = dict
    """Checks a call's values, given by name, and returns the arguments for `run`. The journal finds a call by them."""
    run: Callable[..., Awaitable[Outcome]] | None = None
    """Makes a call, given the setup, the scope and the arguments. The sandbox does a verb that ends or groups."""

    @property
    def name(self) -> str:
        return self.signature.__name__

    @property
    def effect(self) -> Effect:
        return VERB_EFFECTS[self.name]

    @property
    def can_be_passed(self) -> bool:
        """Whether the verb works as a value, as in `map(react, goals)`."""
        return self.run is not None and not self.unevaluated

    def bind(self, args: list[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by parameter name. Raises `TypeError` if they do not fit the signature."""
        signature = inspect.signature(self.signature)
        try:
            return signature.bind(*args, **kwargs).arguments
        except TypeError:
            written = (f"*{n}" if p.kind is p.VAR_POSITIONAL else n for n, p in signature.parameters.items())
            raise TypeError(f"write it as {self.name}({', '.join(written)}).") from None

    def written(self, call: ast.Call) -> dict[str, Any]:
        """Return the expressions of a call in a program, by parameter name. Raises `TypeError` as `bind` does."""
        return self.bind(call.args, {str(each.arg): each.value for each in call.keywords})

    def check(self, call: ast.Call) -> str:
        """Return what is wrong with a call in a program, or an empty text."""
        try:
            for name, expression in self.written(call).items():
                if name in self.unevaluated:
                    self.unevaluated[name](expression)
        except (TypeError, ValueError) as error:
            return str(error)
        return ""


# Signatures. `Plan.from_python` reads a function and never calls it, so these bodies run only outside a plan.


@overload
def llm(prompt: str) -> str: ...
@overload
def llm(prompt: str, type: type[T]) -> T: ...
@overload
def llm(prompt: str, type: list[T]) -> T: ...
def llm(prompt: str, type: Any = str) -> Any:
    """Ask a model once, with no tools. `type` is `str`, `bool`, `int`, `float`, a list or dict of them, or choices."""
    _outside_a_plan("llm")


def react(goal: str) -> str:
    """Hand a goal to a ReAct subgraph that has the agent's tools, and get its answer."""
    _outside_a_plan("react")


def replan(why: str) -> NoReturn:
    """End the program. The planner goes on, with the results in view."""
    _outside_a_plan("replan")


@overload
def parallel(results: Iterator[T], /) -> list[T]: ...
@overload
def parallel(first: Any, /, *others: Any) -> list[Any]: ...
def parallel(*results: Any) -> list[Any]:
    """List the arguments, or one generator's or list's items. In a plan, their calls run side by side."""
    if len(results) == 1 and isinstance(results[0], Iterator | list):
        return list(results[0])
    return list(results)


def _outside_a_plan(verb: str) -> NoReturn:
    raise AuthorError(
        f"{verb}() works only inside a plan. Run the function with build_agent(plan=Plan.from_python(...))."
    )


# What the verbs do. Paused runs find their calls by the arguments `text` and `schema`, so those keep their form.


def _text(verb: str, value: Any) -> str:
    if not as_text(value).strip():
        raise TypeError(f"{verb}() needs a text that is not empty")
    return as_text(value)


def _reply_type(kind: ast.expr) -> dict[str, Any]:
    try:
        return reply_schema(kind)
    except (ValueError, TypeError):
        raise ValueError(
            'the type of llm() is str, bool, int, float, a list or dict of those, or choices such as ["a", "b"].'
        ) from None


async def _ask_model(setup: Setup, scope: Scope, text: str, schema: list[dict[str, Any]]) -> Outcome:
    (wanted,), text = schema, await scope.run.journal.tables.for_model(text, has_tools=False)

    async def ask(own: Scope) -> Any:
        if wanted == TEXT:
            return await dialect_for(setup, "executor").llm_step(own, text)
        wrapped = closed_object(value=wanted)
        rules = f"{setup.prompts.llm_step} {setup.prompts.llm_value}\n{as_text(wrapped)}"
        request = setup.request("executor", rules, for_step(own, text))
        return await ask_json(own, request, wrapped, partial(_read, wanted))

    return Outcome("done", await once(scope, ask))


def _read(schema: dict[str, Any], reply: Reply) -> Any:
    """Return the value in a reply: from `{"value": ...}` as was asked for, or else bare."""
    import jsonschema  # slow to import

    validator, text = jsonschema.Draft202012Validator(schema), reply.answer()
    for value in _readings(text):
        if validator.is_valid(value):
            return int(value) if schema.get("type") == "integer" else value
    raise ReplyError(
        f'{clip(text, 100)!r} does not fit. Reply with {{"value": ...}}, where the value fits {as_text(schema)}.'
    )


def _readings(text: str) -> Iterator[Any]:
    with suppress(ReplyError):
        found = find_object(text)
        yield found["value"] if found.keys() == {"value"} else found
        return
    with suppress(ReplyError):
        yield read_value(text)
    if (word := text.strip(" .").lower()) in _WORDS:
        yield _WORDS[word]
    yield text


async def _hand_to_agent(setup: Setup, scope: Scope, text: str, schema: list[dict[str, Any]]) -> Outcome:
    ending = await run_agent(scope, setup.step_agents.worker, await scope.run.journal.tables.for_model(text))
    return Outcome.of_agent(ending.result, scope.run.ledger.count)


VERBS = {
    verb.name: verb
    for verb in (
        Verb(
            llm,
            unevaluated={"type": _reply_type},
            is_allowed=lambda strategy: "llm" in strategy.steps,
            prompt_line=lambda prompts: prompts.program_llm,
            drawn_as="model",
            arguments=lambda prompt, type=TEXT: {"text": _text("llm", prompt), "schema": [type]},
            run=_ask_model,
        ),
        Verb(
            react,
            is_allowed=lambda strategy: "agent" in strategy.steps or "plan" in strategy.steps,
            prompt_line=lambda prompts: prompts.program_react,
            drawn_as="agent",
            arguments=lambda goal: {"text": _text("react", goal), "schema": []},
            run=_hand_to_agent,
        ),
        Verb(
            replan,
            is_allowed=lambda strategy: strategy.replan != "never",
            prompt_line=lambda prompts: prompts.program_replan,
        ),
        Verb(parallel),
    )
}


def allowed_verbs(setup: Setup) -> dict[str, str]:
    """Return the verbs that this agent's planner may use, each with its line for the prompt."""
    return {name: verb.prompt_line(setup.prompts) for name, verb in VERBS.items() if verb.is_allowed(setup.strategy)}
