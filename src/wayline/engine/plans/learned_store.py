"""Learned plans as a LangGraph store keeps them: apart for each agent and user."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from langgraph.store.base import BaseStore, SearchItem

from wayline.engine.run.sync_async import either
from wayline.state.errors import ResumeError
from wayline.state.plan import Plan
from wayline.state.values import digest

FORMAT = 1
"""The version of what is stored."""
_PAGE = 200


@dataclass(frozen=True)
class Sighting:
    """A run that succeeded with a program of the planner's."""

    task: str
    program: str
    at: float
    """When it began, which tells it from other runs."""


@dataclass(frozen=True)
class LearnedPlan:
    name: str
    data: dict[str, Any]
    """What a plan file would hold."""
    shape: str
    """What the programs that it stands for have in common."""
    instructions: str
    """A digest of the instructions that the agent had when it learned the plan."""
    runs: list[Sighting] = field(default_factory=list)
    retired: str | None = None
    """How it failed, if it did."""

    @property
    def plan(self) -> Plan:
        return Plan.from_data({**self.data, "name": self.name})


class Shelf:
    def __init__(self, store: BaseStore, agent: str, user: object) -> None:
        owner = digest(agent, str(user))  # of one length, since stores search by prefix
        self._store, self._plans, self._seen = store, ("wayline", "plans", owner), ("wayline", "programs", owner)

    async def plans(self) -> list[LearnedPlan]:
        found = [_read(item.value) for item in await self._all(self._plans)]
        plans = [LearnedPlan(**{**value, "runs": [Sighting(**run) for run in value["runs"]]}) for value in found]
        return sorted(plans, key=lambda learned: learned.name)

    async def save(self, learned: LearnedPlan) -> None:
        await self._put(self._plans, learned.name, asdict(learned))

    async def delete(self, learned: LearnedPlan) -> None:
        await self._delete(self._plans, learned.name)
        await self.note(learned.shape, [])

    async def sightings(self, shape: str) -> list[Sighting]:
        item = await either(self._store.get, self._store.aget, self._seen, _slot(shape))
        value = _read(item.value) if item else {}
        return [Sighting(**run) for run in value["runs"]] if value.get("shape") == shape else []

    async def note(self, shape: str, runs: list[Sighting]) -> None:
        """Keep the runs that wait for another to agree with them."""
        if runs:
            await self._put(self._seen, _slot(shape), {"shape": shape, "runs": [asdict(run) for run in runs]})
        else:
            await self._delete(self._seen, _slot(shape))

    async def clear(self) -> None:
        for namespace in (self._plans, self._seen):
            for item in await self._all(namespace):
                await self._delete(namespace, item.key)

    async def _all(self, namespace: tuple[str, ...]) -> list[SearchItem]:
        found: list[SearchItem] = []
        while True:
            page = await either(self._store.search, self._store.asearch, namespace, limit=_PAGE, offset=len(found))
            found += page
            if len(page) < _PAGE:
                return found

    async def _put(self, namespace: tuple[str, ...], key: str, value: dict[str, Any]) -> None:
        await either(self._store.put, self._store.aput, namespace, key, {"version": FORMAT, **value}, index=False)

    async def _delete(self, namespace: tuple[str, ...], key: str) -> None:
        await either(self._store.delete, self._store.adelete, namespace, key)


def _slot(shape: str) -> str:
    """The key for a shape's runs. There are 4,096 keys, so that programs which never recur cannot fill the store."""
    return shape[:3]


def _read(value: dict[str, Any]) -> dict[str, Any]:
    if value.get("version") != FORMAT:
        raise ResumeError(
            f"A learned plan has format version {value.get('version')}, and this Wayline reads {FORMAT}. Upgrade it."
        )
    return {key: item for key, item in value.items() if key != "version"}
