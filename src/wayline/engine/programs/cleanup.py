"""Let a program's `finally` blocks make their calls though the budget is spent.

A stop interrupts the program at the call that was refused. If its cleanup then writes, as by refunding a charge, that
may take back earlier work. So the program is over, and no larger budget takes it further.
"""

from wayline.engine.run.entries import CleanedUp
from wayline.engine.run.scope import Scope
from wayline.state.budget import Budget

_IS_OVER = "A `finally` block went on to write, so the program cannot go on under a larger budget."


class Cleanup:
    """Gives a program's calls their meters, and knows whether its cleanup has written since a budget's stop."""

    def __init__(self, scope: Scope, *, is_given: bool) -> None:
        self._journal, self._place, self._is_given = scope.run.journal, scope.key, is_given

    def scope_for(self, scope: Scope, *, is_cleanup: bool) -> Scope:
        """Return the scope of a call. Resumed during its cleanup, a program stops where it did, under any budget."""
        meter = scope.run.meter
        if is_cleanup:
            return scope.but(meter=meter.for_cleanup(is_given=self._is_given))
        if self._journal.get(CleanedUp, self._place):
            return scope.but(meter=meter.inside(Budget(model_calls=0, tool_calls=0)))
        return scope

    async def before_write(self, reason: str) -> None:
        """Store that a write follows the stop."""
        if not self._journal.get(CleanedUp, self._place):
            await self._journal.append(CleanedUp(key=self._place, reason=reason))

    def explained(self, reason: str) -> str:
        """Return why the program stopped, and whether that is final."""
        entry = self._journal.get(CleanedUp, self._place)
        return f"{entry.reason} {_IS_OVER}" if entry else reason
