"""What a run has finished inside its nodes: calls, spending and people's decisions.

LangGraph stores a node's work when the node returns, and one of ours may run a whole plan. So each piece is
written as it ends, under a name that says what it is rather than when it started. The journal lives in the
thread's own checkpointer, as one checkpoint in a namespace of its own, with a write for each entry.
"""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.types import Interrupt

from wayline.engine.run import internals
from wayline.engine.run.large_values import StoredValues
from wayline.engine.run.ledger import Ledger
from wayline.engine.run.meter import Meter, Tallies
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.stored_types import allow_stored_types
from wayline.engine.run.stored_writes import finished_writes, unfinished_writes
from wayline.engine.run.sync_async import either
from wayline.state.budget import Usage
from wayline.state.errors import ResumeError
from wayline.state.trace import Record
from wayline.state.values import clip
from wayline.state.writes import Write

FORMAT = 2
"""The version of stored threads: the journal, the state keys and the classes that they hold.

Version 1 had no ledger. It is made from the calls' records when such a journal is loaded.
"""


class Journal:
    """One run's entries. Without a checkpointer they last as long as the run."""

    def __init__(self, saver: BaseCheckpointSaver[Any] | None, config: RunnableConfig) -> None:
        allow_stored_types(saver)
        self.saver = packing(saver) if saver else None
        self.header: dict[str, Any] | None = None
        self.entries: dict[str, Any] = {}
        self.ledgers: dict[str, Ledger] = defaultdict(Ledger)
        """By owner: each agent of a workflow has its own, and a lone agent's owner is empty."""
        self.updates: dict[str, dict[str, dict[str, Any]]] = {}
        """By node and by name, the updates to the state that were made before the run last stopped."""
        self.tallies = Tallies()
        self.last_requests: dict[tuple[tuple[str, ...], str], Any] = {}
        """By path and role, for `model/recording.py`. They are not stored."""
        self._spent: dict[str, tuple[Usage, float]] = {}
        name = "|".join(filter(None, [internals.namespace(config), "wayline:journal"]))
        self._thread = config["configurable"].get("thread_id")
        self.stored = StoredValues(self.saver.inner if self.saver else None, self._thread)
        self._where: RunnableConfig = {"configurable": {"thread_id": str(self._thread), "checkpoint_ns": name}}

    async def load(self) -> None:
        """Read the latest run, if there is one."""
        stored = await either(self.saver.get_tuple, self.saver.aget_tuple, self._where) if self.saver else None
        if not stored:
            return
        self.header = stored.checkpoint["channel_values"]["header"]
        if (version := stored.checkpoint["channel_values"]["header"]["format"]) > FORMAT:
            raise ResumeError(f"The thread has format version {version}, and this Wayline reads {FORMAT}. Upgrade it.")
        self._where, self.entries = stored.config, _entries(stored)
        self._fill_ledgers()
        updates = [entry["update"] for entry in self.entries.values() if "update" in entry]
        for _, node, name, update in sorted(updates, key=lambda made: made[0]):
            self.updates.setdefault(node, {})[name] = update
        for entry in self.entries.values():
            for key, seconds in entry.get("meters", {}).items():
                usage, latest = self.spent(key)
                self._spent[key] = usage + entry["usage"], max(latest, seconds)

    def _fill_ledgers(self) -> None:
        self.ledgers.clear()
        found = unfinished_writes(self.entries) | finished_writes(self.entries, self._thread)
        for branch, (owner, line) in sorted(found.items(), key=lambda item: item[1][1].write.number):
            self.ledgers[owner].put(branch, line)

    def all_writes(self) -> list[Write]:
        writes = [write for ledger in list(self.ledgers.values()) for write in ledger.writes()]
        return writes if len(self.ledgers) < 2 else sorted(writes, key=lambda write: write.at)

    async def begin(self, **header: Any) -> None:
        """Start a new run."""
        self.header, self.entries, self._spent = {"format": FORMAT, **header}, {}, {}
        self.ledgers.clear()
        self.updates.clear()
        if self.saver:
            checkpoint = empty_checkpoint()
            versions = {"header": self.saver.get_next_version(None, None)}
            checkpoint["channel_values"], checkpoint["channel_versions"] = {"header": self.header}, versions
            where = internals.patched(self._where, {"checkpoint_id": None})
            metadata = {"source": "update", "step": -1, "parents": {}}
            self._where = await either(self.saver.put, self.saver.aput, where, checkpoint, metadata, versions)

    async def fork(self, checkpoint: str, made_at: float, **header: Any) -> None:
        """Start a new run from an old checkpoint. It keeps the writes that had ended by then, and nothing else."""
        runs = await self._runs_before(checkpoint)
        kept = finished_writes(entries := _entries(runs[0]), self._thread) if runs else {}
        await self.begin(**header)
        for branch, (owner, line) in kept.items():
            if line.write.at < made_at:
                entry = {"records": entries[branch]["records"][-1:], "write": line.write, "owner": owner}
                await self.write(f"inherited:{branch}", entry)
        self._fill_ledgers()

    def resolved(self, config: RunnableConfig) -> RunnableConfig:
        """A task that `update_state` moved to a new checkpoint goes on under the name that it began with."""
        moved = self.entries.get(f"moved:{internals.namespace(config)}")
        return internals.patched(config, {"checkpoint_ns": moved["value"]}) if moved else config

    async def write(self, key: str | None, entry: dict[str, Any], charge: tuple[Meter, Usage] | None = None) -> None:
        """Store an entry, and in the same write what it cost."""
        if charge:
            entry = {**entry, "usage": charge[1], "meters": {meter.key: meter.seconds for meter in charge[0].chain()}}
        if key:
            self.entries[key] = entry
        if self.saver:
            id = str(uuid.uuid4())
            await either(
                self.saver.put_writes, self.saver.aput_writes, self._where, [("entry", [key or id, entry])], id
            )

    def spent(self, meter: str) -> tuple[Usage, float]:
        """A meter's usage and running time when the run was last stopped."""
        return self._spent.get(meter, (Usage(), 0.0))

    async def records_of_run_before(self) -> list[Record]:
        """What the thread's previous run finished, for when a new task cuts it short."""
        runs = await self._runs_before(self._where["configurable"].get("checkpoint_id"))
        return [record for run in runs for entry in _entries(run).values() for record in entry.get("records", [])]

    async def writes_since(self, at: float) -> list[Write]:
        """What any of the thread's runs began to write after a time, oldest first."""
        found: dict[tuple[str, float], Write] = {}
        for entries in map(_entries, await self._runs_before(None, limit=None)):
            for _, line in (unfinished_writes(entries) | finished_writes(entries, self._thread)).values():
                found[line.write.key, line.write.at] = line.write
        return sorted((write for write in found.values() if write.at > at), key=lambda write: write.at)

    async def _runs_before(self, checkpoint: str | None, limit: int | None = 1) -> list[CheckpointTuple]:
        """The latest runs that began before a checkpoint. Ids rise with time, in any namespace."""
        if not (saver := self.saver):
            return []
        where = {"configurable": {k: v for k, v in self._where["configurable"].items() if k != "checkpoint_id"}}

        async def alist(*args: Any, **kwargs: Any) -> Iterable[CheckpointTuple]:
            return [found async for found in saver.alist(*args, **kwargs)]

        before = {"configurable": {"checkpoint_id": checkpoint}} if checkpoint else None
        return list(await either(saver.list, alist, where, before=before, limit=limit))

    async def note_questions(self, interrupts: Iterable[Interrupt]) -> None:
        for question in interrupts:
            if not self.asked(question.id):
                await self.write(f"question:{question.id}", {"schema": question.response_schema})

    def asked(self, id: str) -> bool:
        return f"question:{id}" in self.entries

    async def note_answers(self, answers: dict[str, Any]) -> None:
        """Store decisions before anything acts on them. The first valid answer to a question stands."""
        new = {id: answer for id, answer in answers.items() if self.asked(id) and f"answer:{id}" not in self.entries}
        for id, answer in new.items():
            check_answer(id, answer, self.entries[f"question:{id}"]["schema"])
        for id, answer in new.items():
            await self.write(f"answer:{id}", {"value": answer})

    def answers(self, namespace: str) -> list[Any]:
        """The answers so far to the `interrupt()` calls of one branch."""
        found: list[Any] = []
        while entry := self.entries.get(f"answer:{internals.interrupt_id(namespace, len(found))}"):
            found.append(entry["value"])
        return found


def _entries(stored: CheckpointTuple) -> dict[str, Any]:
    return dict(value for _, _, value in stored.pending_writes or [])


def check_answer(id: str, answer: object, schema: object) -> None:
    import jsonschema  # slow to import, and most runs never pause

    if isinstance(schema, dict) and (
        error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(answer))
    ):
        raise ResumeError(f"The decision for {id} is not valid, so it is still pending: {clip(error.message, 300)}.")
