"""Look after the plans that an agent has learned."""

import os
from pathlib import Path

from langgraph.store.base import BaseStore

from wayline.engine.plans.library import LearnedPlan, Shelf
from wayline.engine.run.sync_async import run_blocking
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.values import choices


class LearnedPlans:
    """What the agent of this name has learned for one user: the `user_id` of its runs, or None for runs with none."""

    def __init__(self, store: BaseStore, *, agent: str = "agent", user: str | None = None) -> None:
        if not isinstance(store, BaseStore):
            raise AuthorError("LearnedPlans takes the store that the agent was built with, such as agent.store.")
        self._shelf = Shelf(store, agent, user)

    def retired(self) -> dict[str, str]:
        """The names of the plans that are no longer used, each with how it failed."""
        return {learned.name: learned.retired for learned in run_blocking(self._shelf.plans()) if learned.retired}

    def get(self, name: str) -> Plan:
        """One plan, in use or retired."""
        return self._find(name).plan

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each plan that is in use as a `.py` file, for `plans=folder`. No other text is overwritten."""
        texts = {Path(folder).expanduser() / f"{plan.name}.py": plan.to_python().encode() for plan in self.list()}
        try:
            for path, text in texts.items():
                if path.exists() and path.read_bytes() != text:
                    raise AuthorError(f"{path} exists, and may hold a person's edits. Name another folder.")
            Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
            for path, text in texts.items():
                path.write_bytes(text)
        except OSError as error:
            raise AuthorError(f"The plans cannot be written to {folder}: {error.strerror}.") from None
        return [*texts]

    def delete(self, name: str) -> None:
        """Forget a plan, and the runs that it was learned from."""
        run_blocking(self._shelf.delete(self._find(name)))

    def clear(self) -> None:
        """Forget every plan, and every run that was kept to learn from."""
        run_blocking(self._shelf.clear())

    def list(self) -> list[Plan]:
        """The plans that are not retired, by name."""
        return [learned.plan for learned in run_blocking(self._shelf.plans()) if not learned.retired]

    def _find(self, name: str) -> LearnedPlan:
        known = {learned.name: learned for learned in run_blocking(self._shelf.plans())}
        if name not in known:
            raise AuthorError(f"There is no learned plan {name!r} for this agent and user. {choices(name, known)}")
        return known[name]
