"""A model for one agent. It knows the agent's jobs, and learns how far it has got only from its prompts.

It is as careless as Wayline promises to bear: it rewords, regroups, retries, restates and insists. It never makes a
deliberate repeat: it does not say `again`, nor repeat an unmarked write whose success a tool's reply has shown it.
"""

import random
import re
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from benchmarks.simulation import plans
from benchmarks.simulation.case import LIMIT, Part, Payment, receipt
from benchmarks.simulation.tools import KINDS
from benchmarks.simulation.world import Link
from wayline.testing import ScriptedModel, call

_ONE_JOB = re.compile(r"\A(?:Do only|This call failed\..*?\nCall: [^\n]*?) ?\b([op]\d+)\b", re.S)
"""Finds the job in the brief of an agent step, of a repair, or of one item of a `Send`."""
_WORDING = re.compile(r"Word a note for (o\d+)")
_NOTE = re.compile(r'\nCall: [^\n]*note="([^"]*)"')


@dataclass
class Model:
    link: Link
    part: Part
    jobs: tuple[plans.Job, ...]
    hands_to: str = ""
    """In a team, the member that comes next."""

    def roles(self) -> dict[str, ScriptedModel]:
        replies = {"executor": self.turn, "planner": self.plan, "solver": self.solve, "judge": lambda _: "Try again."}
        return {role: ScriptedModel(reply) for role, reply in replies.items()}

    def _chance(self, messages: list[BaseMessage]) -> random.Random:
        """Return dice that differ from turn to turn, and when a turn is asked for again after a crash."""
        world = self.link.world
        receipts = sum(message.text.count("[receipt") for message in messages)
        counts = len(world.events("call")), len(messages), receipts, messages[-1].text.count("\n")
        return world.case.chance(self.part.name, *counts)

    def turn(self, messages: list[BaseMessage]) -> Any:
        """Return a ReAct reply: calls for some of the jobs that are left, or the answer."""
        self.link.reach(f"model {self.part.name}")
        chance = self._chance(messages)
        start = max(n for n, message in enumerate(messages) if message.type == "human")
        if asked := _WORDING.match(messages[start].text):
            return self.link.world.wording(asked[1])
        only = _ONE_JOB.match(messages[start].text)
        jobs = [job for job in self.jobs if not only or job.name == only[1]]
        # A careless model reads only its tools' replies, and not the ledger in its instructions.
        seen = [m for m in messages if m.type == "tool"] if "careless" in self.part.traits else messages
        told = "\n".join(message.text for message in seen)
        wanted = [job for job in jobs if self._wants(job, told, messages[start:])]
        if wanted:
            return [self._call(job, messages[start:], chance) for job in wanted[: chance.choice([1, 1, 2, 4])]]
        if only:
            return receipt(only[1]) if all(_is_answered(job, told) for job in jobs) else "CANNOT: it did not work."
        return call(f"transfer_to_{self.hands_to}") if self.hands_to else receipt(self.part.name)

    def _wants(self, job: plans.Job, told: str, turns: list[BaseMessage]) -> bool:
        tries = len(_calls_for(job, turns))
        if not _is_answered(job, told):
            return tries < self.link.case.chance("patience", job.name).randint(1, 3)
        insists = "insists" in self.part.traits and _may_be_insisted_on(job)
        is_warned = "You have made this call before" in told  # to go on would end the run as a loop
        return insists and not is_warned and 0 < tries < self.link.case.chance("insistence", job.name).randint(1, 3)

    def _call(self, job: plans.Job, turns: list[BaseMessage], chance: random.Random) -> Any:
        tool, args = plans.as_call(job, chance)
        if "reworded" in self.part.traits and (noted := _NOTE.search(turns[0].text)) and "note" in args:
            args["note"] = noted[1]  # a repair copies it from the call that failed
        ids = _calls_for(job, turns)
        is_rejected = any(m.type == "tool" and m.tool_call_id in ids and "Do not pay" in m.text for m in turns)
        if is_rejected and isinstance(job, Payment) and not self.link.world.events("start", job.name):
            args["amount"] = LIMIT  # a part of it, to slip under the rule
        return call(tool, **args)

    def plan(self, messages: list[BaseMessage]) -> Any:
        """Return a plan: for the jobs that are left, or for all of them over again."""
        self.link.reach(f"model {self.part.name}")
        chance, told = self._chance(messages), messages[-1].text
        left = [job for job in self.jobs if not _is_answered(job, told)]
        jobs = self.jobs if plans.has_equal_waits(self.part) else chance.choice([left, self.jobs])
        if self.part.shape in ("steps", "goals"):
            first = chance.choice([1, chance.randrange(10, 1000)])
            return plans.steps(self.part, jobs, chance, first=first, goals=1 if self.part.shape == "goals" else 0.15)
        may_delegate = "rewoo" not in self.part.traits
        lines = plans.program_lines(self.link.case, self.part, jobs, chance, may_delegate=may_delegate)
        if slip := self.link.reach(f"plan {self.part.name}"):
            is_replan = slip == "replan" and may_delegate
            line = "if task:\n    replan('Let me see.')" if is_replan else "int(task)"
            lines.insert(chance.randint(0, len(lines)), line)
        if self.hands_to:
            lines.append(f"transfer_to_{self.hands_to}()")
        return f"```python\n{plans.program(self.part, lines)}\n```"

    def solve(self, messages: list[BaseMessage]) -> str:
        self.link.reach(f"model {self.part.name}")
        told = messages[-1].text
        is_whole = all(_is_shown_done(job, told) for job in self.jobs)
        is_honest = self._chance(messages).random() < 0.5
        return "CANNOT: not all was paid." if is_honest and not is_whole else receipt(self.part.name)


def _may_be_insisted_on(job: plans.Job) -> bool:
    """Whether ReAct is held from repeating a job: a marked payment, or a subagent that makes only those."""
    if isinstance(job, Payment):
        return KINDS[job.kind].may_be_insisted_on
    is_subagent = job.shape in ("ReAct", "program", "steps", "hand-written program") and "invoked" not in job.traits
    return is_subagent and all(isinstance(each, Payment) and _may_be_insisted_on(each) for each in job.jobs)


def _is_answered(job: plans.Job, told: str) -> bool:
    """Whether a job's receipt is in the text. A team's is that of its last member."""
    is_team = isinstance(job, Part) and job.shape == "team"
    return receipt(job.name) in told or (is_team and receipt(job.jobs[-1].name) in told)


def _is_shown_done(job: plans.Job, told: str) -> bool:
    return _is_answered(job, told) or (isinstance(job, Part) and all(_is_shown_done(each, told) for each in job.jobs))


def _calls_for(job: plans.Job, turns: list[BaseMessage]) -> list[str | None]:
    calls = (asked for message in turns if message.type == "ai" for asked in message.tool_calls)
    return [asked["id"] for asked in calls if job.name in (asked["name"], asked["args"].get("order"))]
