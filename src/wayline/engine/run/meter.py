"""The meter that holds a run to its budget, across nested and parallel graphs, and running sums over messages."""

from __future__ import annotations

import math
import operator
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from langchain_core.messages import AnyMessage

from wayline.state.budget import Budget, DefaultBudget, Usage

MODEL_CALL = Usage(model_calls=1)
TOOL_CALL = Usage(tool_calls=1)
WATCHER = "wayline_watcher"
"""The metadata key that names the callback which meters the calls of others' code here."""
METERED_FOR = "wayline_metered_for"
"""The metadata key that names a watcher which is not to count a tool call, since the tool chain has."""
UNCAPPED = ":uncapped"
"""How the name ends under which the journal has the calls that a default budget does not count."""
GRACE = 10, 15.0
"""The tool calls and seconds that the `finally` blocks of a model's program may take beyond the budget."""


class OutOfBudget(Exception):
    """A call was refused. The node that catches this stops with `budget`."""


class Meter:
    """Counts for one agent or workflow. What it counts is counted by the meters around it too."""

    def __init__(
        self, key: str, budget: Budget, spent: tuple[Usage, float], outer: Meter | None = None, *, pools: bool = False
    ) -> None:
        self.key, self.budget, self.outer = key, budget, outer
        self.usage, seconds = spent
        self.pools = pools  # a workflow writes no answer, so its reserve goes to the agents inside it
        self._began = time.monotonic() - seconds
        self.overdrawn = self.has_refused = False
        self.uncapped = 0
        """How many of its model calls were a given plan's, if its budget is a default one."""
        self.is_for_plan = False
        self.grace: tuple[float, float] = 0, 0
        """The tool calls and seconds that work under this meter may take beyond the limits around it."""
        self.loops: Meter | None = None
        """In a workflow with no budget, the meter inside this one that its agents share outside a fan-out."""
        self.lock: threading.Lock = outer.lock if outer else threading.Lock()

    def chain(self) -> Iterator[Meter]:
        meter: Meter | None = self
        while meter:
            yield meter
            meter = meter.outer

    def inside(self, budget: Budget | None = None) -> Meter:
        """Return a meter for a part of this one's work, which the journal does not tell apart."""
        return Meter(self.key, budget or Budget(model_calls=None), (self.usage, self.seconds), self)

    def for_plan(self) -> Meter:
        """Return the meter for the steps of a plan that was given, which no default budget around them caps."""
        if not any(isinstance(meter.budget, DefaultBudget) for meter in self.chain()):
            return self
        meter = self.inside()
        meter.is_for_plan = True
        return meter

    def for_cleanup(self, *, is_given: bool) -> Meter:
        """Return the meter for a `finally` block, whose tool calls may pass the limits."""
        meter = self.inside()
        meter.is_for_plan, meter.grace = self.is_for_plan, (math.inf, math.inf) if is_given else GRACE
        return meter

    def _with_caps(self) -> Iterator[tuple[Meter, bool]]:
        """Yield the chain, each with whether its limit on model calls holds here."""
        is_in_plan = False
        for meter in self.chain():
            yield meter, not (is_in_plan and isinstance(meter.budget, DefaultBudget))
            is_in_plan = is_in_plan or meter.is_for_plan

    def _with_grace(self) -> Iterator[tuple[Meter, float, float]]:
        """Yield the chain, each with the tool calls and seconds by which its limits may be passed here."""
        grace: tuple[float, float] = 0, 0
        for meter in self.chain():
            yield meter, *grace
            grace = max(grace, meter.grace)

    def accounts(self) -> dict[str, float]:
        """Return the names under which the journal counts what is spent here, each with its meter's seconds."""
        names = {meter.key + UNCAPPED: 0.0 for meter, is_capped in self._with_caps() if not is_capped}
        return names | {meter.key: meter.seconds for meter in self.chain()}

    def budgets(self) -> list[str]:
        """Describe the budgets in force here, so that a resumed run can tell whether they have changed."""
        return [repr(meter.budget) for meter in self.chain()]

    def ran_out(self) -> list[bool]:
        """Return, for this meter and each one around it, whether it has refused a call."""
        return [meter.has_refused for meter in self.chain()]

    def refusal(self, limit: str) -> OutOfBudget:
        """Return the error for a call that one of this meter's limits refuses."""
        self.has_refused = True
        return OutOfBudget(f"The budget of {limit} ran out.")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def seconds_left(self, timeout: float | None = None) -> float | None:
        """Return how long work may take under the tightest budget and its own `timeout`, or None for no limit."""
        limits = [
            max(0.0, meter.budget.seconds + grace - meter.seconds)
            for meter, _, grace in self._with_grace()
            if meter.budget.seconds is not None and grace < math.inf
        ]
        return min(limits if timeout is None else [timeout, *limits], default=None)

    @contextmanager
    def model_call(self, *, may_use_reserve: bool) -> Iterator[None]:
        """Count a call before it is made, so that two steps cannot both take the last. One that fails is free."""
        with self.lock:
            overdrawing = self._check_model_call(may_use_reserve)
            self._add(MODEL_CALL)
            for meter in overdrawing:
                meter.overdrawn = True
        try:
            yield
        except Exception:
            self.add(Usage(model_calls=-1))
            for meter in overdrawing:
                meter.overdrawn = False
            raise

    def _check_model_call(self, may_use_reserve: bool) -> list[Meter]:
        """Raise if the call is refused. Return the meters that allow it only as their one call past a limit."""
        overdrawing = []
        for meter, is_capped in self._with_caps():
            may_use_reserve = may_use_reserve and (meter is self or meter.pools)
            held_back = 0 if may_use_reserve else 1
            limit = meter.budget.model_calls
            if is_capped and limit is not None and meter.usage.model_calls - meter.uncapped >= limit - held_back:
                raise meter.refusal(f"{limit} model calls")
            if passed := meter.passed_limit():
                if not may_use_reserve or meter.overdrawn:
                    raise meter.refusal(passed)
                overdrawing.append(meter)
        return overdrawing

    def take_tool_call(self) -> None:
        with self.lock:
            for meter, grace, _ in self._with_grace():
                if (limit := meter.budget.tool_calls) is not None and meter.usage.tool_calls >= limit + grace:
                    raise meter.refusal(f"{limit} tool calls")
            self.check_time()
            self._add(TOOL_CALL)

    def check_time(self, needed: float = 0.0) -> None:
        for meter, _, grace in self._with_grace():
            if (limit := meter.budget.seconds) is not None and meter.seconds + needed >= limit + grace:
                raise meter.refusal(f"{limit:g} seconds")

    def out_of_time(self) -> OutOfBudget:
        """Return the error for work that was cut off at `seconds_left`."""
        left = {m: m.budget.seconds - m.seconds for m in self.chain() if m.budget.seconds is not None}
        tightest = min(left, key=left.__getitem__)
        return tightest.refusal(f"{tightest.budget.seconds:g} seconds")

    def add(self, usage: Usage) -> None:
        with self.lock:
            self._add(usage)

    def _add(self, usage: Usage) -> None:
        for meter, is_capped in self._with_caps():
            meter.usage += usage
            if not is_capped:
                meter.uncapped += usage.model_calls

    def passed_limit(self) -> str | None:
        budget, usage = self.budget, self.usage
        if budget.tokens is not None and usage.tokens >= budget.tokens:
            return f"{budget.tokens:,} tokens"
        if budget.usd is not None and (usage.usd is None or usage.usd >= budget.usd):
            return f"${budget.usd:g}"
        if budget.seconds is not None and self.seconds >= budget.seconds:
            return f"{budget.seconds:g} seconds"
        return None


class Tallies:
    """A run's running sums over messages. Each remembers its last messages, and measures only those added since."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[list[AnyMessage], int]] = {}

    def sum(self, name: str, measure: Callable[[AnyMessage], int], messages: list[AnyMessage]) -> int:
        """Sum a measure over messages. The first is always measured, since a system message is made anew."""
        (seen, total), rest = self._last.get(name, ([], 0)), messages[1:]
        if len(seen) > len(rest) or not all(map(operator.is_, seen, rest)):
            seen, total = [], 0
        total += sum(map(measure, rest[len(seen) :]))
        self._last[name] = rest, total
        return total + sum(map(measure, messages[:1]))
