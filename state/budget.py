"""What a run may spend, and what it has spent."""

from __future__ import annotations

from dataclasses import dataclass

from wayline.state.errors import AuthorError
from wayline.state.values import Compact, counted


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on one run, over every nested and parallel graph. `None` lifts a limit.

    The last of the `model_calls` is kept for the best answer so far. Tokens and dollars are known only
    after a call, so those limits can be passed by the calls under way and by that last call.
    """

    model_calls: int | None = 30
    tool_calls: int | None = None
    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    """Running time. Time spent paused or crashed does not count."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0):
                raise AuthorError(f"Budget({name}={limit!r}): a limit is a number from 0 up, or None for no limit.")


class DefaultBudget(Budget):
    """The budget of a graph that was given none. It bounds what a model drives, and so not a plan that it was given."""


@dataclass(frozen=True, kw_only=True)
class Usage(Compact):
    """What was spent. Add two with `+`."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its cache."""
    usd: float | None = 0.0
    """`None` if the price of any call is unknown."""
    estimated: bool = False
    """Whether some token counts are estimates, because the provider gave none."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            model_calls=self.model_calls + other.model_calls,
            tool_calls=self.tool_calls + other.tool_calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
            estimated=self.estimated or other.estimated,
        )

    def __str__(self) -> str:
        calls = [counted(self.model_calls, "model call"), counted(self.tool_calls, "tool call")]
        about = "about " if self.estimated else ""
        cost = "cost unknown" if self.usd is None else f"${self.usd:.4f}"
        return f"{', '.join(calls)}, {about}{self.tokens:,} tokens, {cost}"
