"""Work in a branch that outlasts a crash or a pause: it is done once, and a person is asked once."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from langchain_core.runnables.config import set_config_context
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from wayline.engine.run.entries import Result
from wayline.engine.run.scope import Scope

T = TypeVar("T")


async def once(scope: Scope, work: Callable[[Scope], Awaitable[T]]) -> T:
    """Do this branch's work once. After a resume, its result and records come from the journal."""
    journal = scope.run.journal
    if (entry := journal.get(Result, scope.key)) is None:
        async with attempt(scope) as own:
            entry = Result(key=scope.key, value=await work(own), records=own.records)
        await journal.append(entry)
    scope.records.extend(entry.records)
    return cast("T", entry.value)


@asynccontextmanager
async def attempt(scope: Scope) -> AsyncIterator[Scope]:
    """The same place with records of its own, for the journal. If the work pauses, its questions are noted."""
    own = Scope(scope.config, scope.run)
    try:
        yield own
    except GraphInterrupt as pause:
        await scope.run.journal.note_questions(pause.args[0])
        raise
    except Exception:
        scope.records.extend(own.records)
        raise


def ask_person(scope: Scope, question: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Pause until the question is answered by its id. Call this inside an `attempt`."""
    with set_config_context(scope.config) as context:
        return cast("dict[str, Any]", context.run(interrupt, question, response_schema=schema))


async def after_setback(scope: Scope) -> Scope:
    """Hand this branch to someone new, who is shown the writes so far and repeats none by accident."""

    async def count(own: Scope) -> int:
        return own.run.ledger.count

    return scope.but(writes_before=await once(scope.branch("setback"), count))
