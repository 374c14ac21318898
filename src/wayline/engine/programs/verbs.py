"""What a program's `llm` and `react` do."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from wayline.engine.calls.outcome import Outcome
from wayline.engine.model.briefing import for_step
from wayline.engine.model.dialects import dialect_for
from wayline.engine.model.reply import Reply
from wayline.engine.model.setup import Setup
from wayline.engine.model.structured import ask_json, closed_object
from wayline.engine.run.durable import once, run_agent
from wayline.engine.run.scope import Scope
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object, read_value
from wayline.state.values import as_text, clip

_WORDS = {"yes": True, "true": True, "no": False, "false": False}


async def llm(setup: Setup, scope: Scope, prompt: str, schema: dict[str, Any]) -> Outcome:
    async def ask(own: Scope) -> Any:
        if schema == {"type": "string"}:
            return await dialect_for(setup, "executor").llm_step(own, prompt)
        wrapped = closed_object(value=schema)
        rules = f"{setup.prompts.llm_step} {setup.prompts.llm_value}\n{as_text(wrapped)}"
        return await ask_json(
            own, setup.request("executor", rules, for_step(own, prompt)), wrapped, partial(_read, schema)
        )

    return Outcome("done", await once(scope, ask))


def _read(schema: dict[str, Any], reply: Reply) -> Any:
    """`{"value": ...}` as it was asked for, or else the bare value."""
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


async def react(setup: Setup, scope: Scope, goal: str) -> Outcome:
    return Outcome.of_agent(await run_agent(scope, setup.step_agents.worker, goal))
