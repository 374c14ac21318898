"""Where a piece of work is in its run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.run import RUN, Run
from wayline.state.trace import Record
from wayline.state.values import digest

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Scope:
    """A node, or one branch inside a node, with the records of what has happened there."""

    config: RunnableConfig
    run: Run
    records: list[Record] = field(default_factory=list)
    can_compact: Callable[[], bool] | None = None
    """Whether the node would compact the conversation after an overflow, which is better than trimming it."""

    @property
    def key(self) -> str:
        """This place's name, which is the same after a resume."""
        return internals.namespace(self.config)

    @property
    def user(self) -> object:
        """Whose run this is: `user_id` from `configurable` or the runtime context, or None."""
        context = internals.runtime(self.config).context
        user = context.get("user_id") if isinstance(context, dict) else getattr(context, "user_id", None)
        return self.config["configurable"].get("user_id", user)

    def log(self, record: R) -> R:
        record.path = self.run.path
        self.records.append(record)
        if self.run.events.listener:
            self.run.events.listener(record)
        return record

    def but(self, **changes: Any) -> Scope:
        """This place, with changes to the run that it hands down."""
        run = replace(self.run, **changes)
        return Scope(internals.patched(self.config, {RUN: run}), run, self.records, self.can_compact)

    def branch(self, key: str, label: str | None = None) -> Scope:
        """A part of this work, known by `key` whatever order the parts start in. `label` extends the path."""
        name = f"{self.key}|branch:{digest(key)[:16]}"
        config = internals.branch(self.config, name, self.run.journal.answers(name))
        path = (*self.run.path, label) if label else self.run.path
        return Scope(config, self.run, self.records).but(is_top_level=False, path=path)
