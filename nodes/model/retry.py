"""Wait and try again after a provider's failure that will pass. Any other becomes a `ProviderError`."""

from wayline.nodes.model import failures
from wayline.nodes.model.profile import profile_of
from wayline.nodes.model.reply import Reply
from wayline.nodes.model.request import CallModel, Request
from wayline.nodes.runtime.effects import sleep
from wayline.nodes.runtime.scope import Scope
from wayline.state.trace import Repair

LONGEST_WAIT = 120.0
_MOST_STALE = 100
"""As many connections as the clients keep alive."""


async def retry(inner: CallModel, scope: Scope, request: Request) -> Reply:
    retries = stale = 0
    while True:
        try:
            return await inner(scope, request)
        except Exception as error:
            if _is_from_an_old_loop(error) and (stale := stale + 1) <= _MOST_STALE:
                continue
            if not failures.is_from_provider(error):
                raise
            failure, wait = failures.provider_error(request.model, error), failures.retry_wait(error, retries)
            if wait is not None:
                scope.run.meter.check_time(wait)
            if wait is None or wait > LONGEST_WAIT or retries >= profile_of(request.model).retries:
                raise failure from (None if failures.echoes_key(request.model, error) else error)
        retries += 1
        scope.run.show_answer("")
        scope.log(Repair(text=f"Trying again in {wait:.1f} s. {failure}"))
        await sleep(wait)


def _is_from_an_old_loop(error: BaseException) -> bool:
    """A client keeps connections that an earlier `asyncio.run` opened. Each fails once, and is then dropped."""
    return any(
        isinstance(each, RuntimeError) and str(each) == "Event loop is closed" for each in (error, error.__cause__)
    )
