"""Let the branches of `parallel` go on past a call that has paused, and replay them in the order in which they went on.

The sandbox is told that such a call is parked, and asks for the parked calls when it has nothing else to do. Calls are
named by their count among equal ones, so a resumed program must ask for them in the same order. The journal therefore
keeps which calls were parked, and at which turn each came back.
"""

import heapq
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from wayline.engine.programs.prelude.calls import PARKED
from wayline.engine.run.entries import Parked
from wayline.engine.run.scope import Scope
from wayline.engine.run.waits import due_among

Answer = tuple[list[str] | None, Any]
"""The classes of the error to raise in the program and its arguments, or else None and the result."""
Made = dict[int, Answer | GraphInterrupt]
"""By each call's number in its code step, its answer or its pause."""
Make = Callable[[list[int]], Awaitable[Made]]


class Parking:
    """The parked calls of one code step."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._journal = scope, scope.run.journal
        self._branches: dict[int, str] = {}
        self._turns: list[tuple[int, int]] = []
        """A heap of the calls that came back before this resume, each after its turn."""
        self._open: dict[int, list[Interrupt] | None] = {}
        """The others, with their interrupts if they have been made since this resume."""

    @property
    def is_empty(self) -> bool:
        return not self._branches

    async def answers(self, branches: Mapping[int, str], make: Make) -> dict[int, Answer]:
        """Make calls that are asked for together, given the names of their branches, and park those that pause."""
        before = {number: entry for number in branches if (entry := self._journal.get(Parked, branches[number]))}
        made = await make([number for number in branches if number not in before])
        pauses = {number: list(each.args[0]) for number, each in made.items() if isinstance(each, GraphInterrupt)}
        if len(pauses) == len(branches) and self.is_empty:
            raise GraphInterrupt([each for number in branches for each in pauses[number]])
        for number in pauses:
            await self._journal.append(Parked(key=branches[number]))
        for number in (*before, *pauses):
            self._branches[number] = branches[number]
            if number in before and before[number].turn:
                heapq.heappush(self._turns, (before[number].turn, number))
            else:
                self._open[number] = pauses.get(number)
        return {n: answer if isinstance(answer := made.get(n), tuple) else ([PARKED], n) for n in branches}

    async def released(self, make: Make) -> list[list[Any]]:
        """Return the next parked calls to end, each as its number and its answer. If none can, the run pauses."""
        while turn := self._next_turn():
            if ended := self._ended(await make(turn)):
                return self._release(ended)
        if ended := self._ended(await make(await self._worth_trying())):
            turn_number = self._journal.seq
            for number in ended:
                await self._journal.append(Parked(key=self._branches[number], turn=turn_number))
            return self._release(ended)
        raise GraphInterrupt([each for number in sorted(self._open) for each in self._open[number] or ()])

    def drop(self, numbers: list[int] | None = None) -> None:
        """Forget these calls, or all. An error has ended the branches that made them."""
        for number in list(self._branches) if numbers is None else numbers:
            del self._branches[number]
            self._open.pop(number, None)

    def _next_turn(self) -> list[int]:
        numbers: list[int] = []
        while self._turns and not numbers:
            turn = self._turns[0][0]
            while self._turns and self._turns[0][0] == turn:
                numbers.append(heapq.heappop(self._turns)[1])
            numbers = [number for number in numbers if number in self._branches]
        return numbers

    async def _worth_trying(self) -> list[int]:
        due = await due_among(self._scope, [each for asked in self._open.values() for each in asked or ()])
        return sorted(n for n, asked in self._open.items() if asked is None or any(each.id in due for each in asked))

    def _ended(self, made: Made) -> dict[int, Answer]:
        self._open |= {n: list(each.args[0]) for n, each in made.items() if isinstance(each, GraphInterrupt)}
        return {number: each for number, each in sorted(made.items()) if isinstance(each, tuple)}

    def _release(self, ended: dict[int, Answer]) -> list[list[Any]]:
        self.drop(list(ended))
        return [[number, answer] for number, answer in ended.items()]
