"""The table of verbs: what a program can call besides its tools.

The checks, the sandbox, the planner's prompt and the pictures all read `VERBS`. A verb's effect is declared in
`state/programs/text.py`, because `Plan.parse` splits a program into steps with no engine at hand.
"""

import ast
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, overload

from wayline.engine.calls.waits import Time, WaitCall
from wayline.engine.model.briefing import for_step
from wayline.engine.model.chain import ask_json
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.prompts import Prompts
from wayline.engine.model.refusals import reply_once
from wayline.engine.model.setup import Setup
from wayline.engine.programs.reply_types import TEXT, ReplyType
from wayline.engine.run.child import run_agent
from wayline.engine.run.scope import Scope
from wayline.state.calls import Outcome
from wayline.state.errors import AuthorError
from wayline.state.programs.text import VERB_EFFECTS, Effect
from wayline.state.strategy import Strategy
from wayline.state.trace import Observation
from wayline.state.values import as_text

T = TypeVar("T")


@dataclass(frozen=True)
class Verb:
    """One entry of the table."""

    signature: Callable[..., Any]
    """The public function of the verb's name, which editors and type checkers see."""
    unevaluated: tuple[str, ...] = ()
    """The parameters that take a type, which is read from the program's text, or else choices. See `ReplyType`."""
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
    wait: Callable[..., WaitCall] | None = None
    """For a verb that waits, in place of those two: makes the wait from a call's values, which have their types."""

    @property
    def name(self) -> str:
        return self.signature.__name__

    @property
    def effect(self) -> Effect:
        return VERB_EFFECTS[self.name]

    @property
    def can_be_passed(self) -> bool:
        """Whether the verb works as a value, as in `map(react, goals)`."""
        return bool(self.run or self.wait) and not self.unevaluated

    def bind(self, args: list[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by parameter name. Raises `TypeError` if they do not fit the signature."""
        signature = inspect.signature(self.signature)
        try:
            return signature.bind(*args, **kwargs).arguments
        except TypeError:
            own = (each for each in signature.parameters.values() if each.kind is not each.KEYWORD_ONLY)
            written = (f"*{each.name}" if each.kind is each.VAR_POSITIONAL else each.name for each in own)
            raise TypeError(f"write it as {self.name}({', '.join(written)}).") from None

    def written(self, call: ast.Call) -> dict[str, Any]:
        """Return the expressions of a call in a program, by parameter name. Raises `TypeError` as `bind` does."""
        return self.bind(call.args, {str(each.arg): each.value for each in call.keywords})

    def check(self, call: ast.Call) -> str:
        """Return what is wrong with a call in a program, or an empty text."""
        try:
            self.written(call)
        except TypeError as error:
            return str(error)
        return ""


# Signatures. `Plan.from_python` reads a function and never calls it, so these bodies run only outside a plan.


@overload
def llm(prompt: str) -> str: ...
@overload
def llm(prompt: str, type: type[T]) -> T: ...
@overload
def llm(prompt: str, type: list[T]) -> T: ...
@overload
def llm(prompt: str, type: Any) -> Any: ...
def llm(prompt: str, type: Any = str) -> Any:
    """Ask a model once, with no tools. `type` is any type that `output=` takes, or a list of choices."""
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


def sleep(duration: Time, *, again: bool = False) -> None:
    """Pause the run for some seconds or a `timedelta`, or until a `datetime`. It holds no process meanwhile."""
    _outside_a_plan("sleep")


def wait_for(name: str, timeout: Time | None = None, *, again: bool = False) -> Any:
    """Pause until the thread has an event of this name, and return its payload. Raises `TimeoutError`."""
    _outside_a_plan("wait_for")


@overload
def ask_user(question: str, *, timeout: Time | None = None, again: bool = False) -> str: ...
@overload
def ask_user(question: str, type: type[T], timeout: Time | None = None, *, again: bool = False) -> T: ...
@overload
def ask_user(question: str, type: list[T], timeout: Time | None = None, *, again: bool = False) -> T: ...
@overload
def ask_user(question: str, type: Any, timeout: Time | None = None, *, again: bool = False) -> Any: ...
def ask_user(question: str, type: Any = str, timeout: Time | None = None, *, again: bool = False) -> Any:
    """Pause until the thread's user has answered. `type` is as for `llm`. Raises `TimeoutError`."""
    _outside_a_plan("ask_user")


def _outside_a_plan(verb: str) -> NoReturn:
    in_node = f" In a node, call runtime.{verb}()." if VERB_EFFECTS[verb] == "waits" else ""
    raise AuthorError(
        f"{verb}() works only inside a plan. Run the function with build_agent(plan=Plan.from_python(...)).{in_node}"
    )


# What the verbs do. Paused runs find their calls by the arguments `text` and `schema`, so those keep their form.


def _text(verb: str, value: Any) -> str:
    if not as_text(value).strip():
        raise TypeError(f"{verb}() needs a text that is not empty")
    return as_text(value)


async def _ask_model(setup: Setup, scope: Scope, text: str, schema: list[ReplyType]) -> Outcome:
    (wanted,), text = schema, await scope.run.journal.tables.for_model(text, has_tools=False)

    async def ask(own: Scope) -> Any:
        if wanted == TEXT:
            return await dialect_for(setup, "executor").llm_step(own, text)
        rules = f"{setup.prompts.llm_step} {setup.prompts.llm_value}\n{as_text(wanted.wrapped)}"
        request = setup.request("executor", rules, for_step(own, text))
        data, note = await ask_json(own, request, wanted.wrapped, lambda reply: wanted.read(reply.answer()))
        return Observation(id="", tool="llm", args={}, value=data, types=note, at=0) if note else data

    reply = await reply_once(scope, ask)
    return Outcome("done", reply.value, types=reply.types) if isinstance(reply, Observation) else Outcome("done", reply)


async def _hand_to_agent(setup: Setup, scope: Scope, text: str, schema: list[dict[str, Any]]) -> Outcome:
    ending = await run_agent(scope, setup.step_agents.worker, await scope.run.journal.tables.for_model(text))
    return Outcome.of_agent(ending.result, scope.run.ledger.count)


def question_call(question: object, type: ReplyType | None = None, timeout: object = None) -> WaitCall:
    wanted = ReplyType.of(str) if type is None else type
    return WaitCall.question(question, wanted, wanted.checked, timeout)


VERBS = {
    verb.name: verb
    for verb in (
        Verb(
            llm,
            unevaluated=("type",),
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
        Verb(sleep, prompt_line=lambda prompts: prompts.program_sleep, drawn_as="wait", wait=WaitCall.sleep),
        Verb(wait_for, prompt_line=lambda prompts: prompts.program_wait_for, drawn_as="wait", wait=WaitCall.event),
        Verb(
            ask_user,
            unevaluated=("type",),
            prompt_line=lambda prompts: prompts.program_ask_user,
            drawn_as="wait",
            wait=question_call,
        ),
    )
}


def allowed_verbs(setup: Setup, *, can_wait: bool) -> dict[str, str]:
    """Return the verbs that this agent's planner may use, each with its line for the prompt.

    A verb that waits is withheld if its line has been replaced by an empty one.
    """
    lines = {name: verb.prompt_line(setup.prompts) for name, verb in VERBS.items() if verb.is_allowed(setup.strategy)}
    return {name: line for name, line in lines.items() if not VERBS[name].wait or (can_wait and line)}
