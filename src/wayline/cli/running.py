"""`wayline run`, `wayline resume` and `wayline draw`."""

import asyncio
import itertools
import json
import re
import shlex
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StateSnapshot

from wayline import view
from wayline.cli.answers import SHORT_ID, answer_to, named
from wayline.cli.terminal import Printer
from wayline.cli.threads import Recipe, Threads
from wayline.cli.waiting import Attendant, command, ways_on
from wayline.engine.run import clock
from wayline.engine.run.answers import DECIDED_AT
from wayline.engine.run.retrying import RetryFailed
from wayline.graphs.agent import build_agent
from wayline.graphs.compiled import Graph
from wayline.loading import load_graph
from wayline.reading import read_plan_file
from wayline.state.errors import AgentStopped, AuthorError, ProviderError, ResumeError
from wayline.state.plan import Plan
from wayline.state.strategy import STRATEGIES
from wayline.state.writes import Write
from wayline.testing import ScriptedModel
from wayline.view.picture import checked_path
from wayline.view.waits import Pause

DONE, STOPPED, PAUSED, INTERRUPTED = 0, 3, 4, 130


def graph_and_task(graph: str | None, words: list[str]) -> tuple[str | None, str | None]:
    names_graph = words and (
        re.fullmatch(r".+\.py:\w+", words[0]) or (len(words) == 2 and re.fullmatch(r"[\w.]+:\w+", words[0]))
    )
    if graph is None and names_graph:
        graph, words = words[0], words[1:]
    return graph, " ".join(words) if words else None


def read_input(task: str | None, given: str | None, graph: str | None) -> dict[str, Any]:
    if (task is not None and not task.strip()) or (task is None and given is None and graph is None):
        raise AuthorError('The task is empty. Write it in quotes: wayline run "What is 17 * 23?"')
    try:
        input = json.loads(given or "{}")
    except ValueError as error:
        raise AuthorError(f"--input is not JSON: {error}.") from None
    if not isinstance(input, dict):
        raise AuthorError('--input must be a JSON object, such as {"region": "East"}.')
    return input if task is None else {**input, "task": task}


@dataclass(frozen=True)
class _Decided:
    """What a paused thread goes on with: any decisions by interrupt id, and when they were made."""

    decisions: dict[str, Any]
    at: float

    def command(self, pending: Sequence[Interrupt], printer: Printer) -> Command[Any] | None:
        still_open = {each.id: self.decisions[each.id] for each in pending if each.id in self.decisions}
        for id in self.decisions.keys() - still_open.keys():
            printer.question(f"Another process has ended the question {id[:SHORT_ID]}, so your answer was not taken.")
        return Command(resume=still_open) if still_open else None


class Driver:
    """Runs a thread at the terminal, until it ends or is left paused. Its methods return the exit code."""

    def __init__(self, threads: Threads, as_json: bool, report: Path | None, stays: bool | None) -> None:
        self._threads, self._printer = threads, Printer(as_json)
        self._report = report and checked_path(report).resolve()
        self._attendant = Attendant(self._printer, stays)

    def start(self, recipe: Recipe, input: dict[str, Any], thread: str | None, *, abandons: bool) -> int:
        if thread and (earlier := self._threads.find(thread)):
            if not abandons:
                self._check_nothing_waits(thread)
            if recipe == Recipe():  # with no flags, a conversation keeps its agent
                recipe = earlier
        graph, thread = recipe.build(self._threads.store), thread or uuid.uuid4().hex[:12]
        if "task" in input and "task" not in graph.channels:
            if "messages" not in graph.channels:
                raise AuthorError(f"{recipe.graph} takes no task. Give its input as JSON, with --input.")
            input["messages"] = [("user", input.pop("task"))]
        self._threads.save(thread, recipe)
        return self._drive(graph, input, thread)

    def _check_nothing_waits(self, thread: str) -> None:
        if waits := [each for each in map(Pause.of, self._threads.interrupts(thread)) if each.type != "decision"]:
            raise ResumeError(
                f"Thread {thread} has a task that waits, and a new one would end it. {waits[0].text()} "
                f"Add --abandon to end it, or go on with: {self._command('resume', thread)}"
            )

    def resume(self, thread: str, max_calls: int | None, answers: list[str]) -> int:
        recipe = self._threads.recipe(thread)
        if max_calls and recipe.graph:
            raise AuthorError(f"{recipe.graph} has its own budget. Raise it there, and resume without --max-calls.")
        decisions = self._read_answers(thread, answers)
        if max_calls:
            self._threads.save(thread, recipe := replace(recipe, max_calls=max_calls))
        decided = _Decided(decisions, clock.now())
        return self._drive(recipe.build(self._threads.store), decided, thread)

    def _read_answers(self, thread: str, answers: list[str]) -> dict[str, Any]:
        """Return the values of `--answer` by id. Each names its question, so a command run twice answers no other."""
        pauses, decisions = [Pause.of(each) for each in self._threads.interrupts(thread)], {}
        for id, has_id, text in (each.partition("=") for each in answers):
            try:
                if not has_id:
                    example = next((each.id[:SHORT_ID] for each in pauses if each.type == "question"), "ID")
                    raise AuthorError(f"An answer names its question, as in --answer {shlex.quote(f'{example}={id}')}.")
                if (question := named(pauses, id)).id in decisions:
                    raise AuthorError(f"The question {id} is given two answers.")
                decisions[question.id] = answer_to(question, text, clock.now())
            except AuthorError as error:
                vars(error)["advice"] = [f"To go on: {self._command('resume', thread)}"]
                raise
        return decisions

    def retry(self, thread: str) -> int:
        recipe = self._threads.recipe(thread)
        if not isinstance(graph := recipe.build(self._threads.store), Graph):
            raise AuthorError(
                f"{recipe.graph} is no Wayline agent or Workflow. `wayline resume` runs a failed node again."
            )
        return self._drive(graph, RetryFailed(), thread)

    def _command(self, name: str, thread: str, *more: str, last: str | None = None) -> str:
        return command(name, thread, *self._threads.flag, *more, last=last)

    def _how_to_go_on(self, thread: str, pauses: list[Pause]) -> str:
        lines = list(
            ways_on(
                pauses,
                send=lambda name: f"{self._command('send', thread, last=name)} [JSON]",
                answer=lambda id: self._command("resume", thread, "--answer", f"{id}=ANSWER"),
            )
        )
        if not all(each.needs_person for each in pauses):
            lines.append(f"To wait here: {self._command('resume', thread, '--wait')}")
        lead = "Waiting for a decision. " if any(each.type == "decision" for each in pauses) else ""
        return "\n".join([*lines, f"{lead}To go on: {self._command('resume', thread)}"])

    def _ended(self, thread: str, result: Mapping[str, Any]) -> int:
        """Show the result, and what a person can do about a run that stopped short."""
        self._printer.result(thread, result)
        if (reason := result.get("stop_reason", "done")) == "done":
            return DONE
        if any(isinstance(write, Write) and write.status == "unknown" for write in result.get("ledger", ())):
            print(f"To see the writes that need checking: {self._command('writes', thread)}", file=sys.stderr)
        if reason == "budget":
            how = "Raise the graph's budget" if self._threads.recipe(thread).graph else "Add a larger --max-calls"
            print(f"{how}. To go on: {self._command('resume', thread)}", file=sys.stderr)
        return STOPPED

    def _drive(self, graph: Pregel[Any, Any, Any, Any], input: Any, thread: str) -> int:
        """Run the graph under asyncio, so that Ctrl-C cancels calls under way. While paused, it is not locked."""
        threads, printer = self._threads, self._printer
        advice = f"To go on: {self._command('resume', thread)}"
        config: RunnableConfig = {"configurable": {"thread_id": thread}}

        async def advance(input: Any) -> StateSnapshot:
            async with AsyncSqliteSaver.from_conn_string(str(threads.path)) as saver:
                attached, own = graph.copy({"checkpointer": saver}), config
                if not isinstance(input, dict) and not (before := await attached.aget_state(config)).created_at:
                    raise ResumeError(f"Thread {thread} was stopped before its task was stored. Run the task again.")
                if isinstance(input, _Decided):
                    own = {"configurable": {"thread_id": thread, DECIDED_AT: input.at}}
                    input = input.command(before.interrupts, printer)
                async for event in attached.astream(input, own, stream_mode="custom"):
                    printer.event(event)
                return await attached.aget_state(config)

        async def save_report(path: Path) -> None:
            async with AsyncSqliteSaver.from_conn_string(str(threads.path)) as saver:
                if "trace" in (state := await graph.copy({"checkpointer": saver}).aget_state(config)).values:
                    print(f"Wrote {view.draw(state).save(path)}", file=sys.stderr)

        try:
            with asyncio.Runner() as runner:
                for turn in itertools.count():
                    with threads.claimed(thread, waits=turn > 0):
                        state = runner.run(advance(input))
                    if not (pauses := [Pause.of(each) for each in state.interrupts]):
                        break
                    with threads.watching(thread, state.interrupts) as can_go_on:
                        decisions = self._attendant.attend(pauses, can_go_on)
                    if decisions is None:
                        printer.paused(thread, state.interrupts, self._how_to_go_on(thread, pauses))
                        return PAUSED
                    input = _Decided(decisions, clock.now())
        except KeyboardInterrupt:
            print(f"\nInterrupted. {advice}", file=sys.stderr)
            return INTERRUPTED
        except AgentStopped as stopped:
            return self._ended(thread, stopped.result)
        except ProviderError as error:
            vars(error)["advice"] = [advice]
            raise
        finally:
            if self._report:  # however it ended
                asyncio.run(save_report(self._report))
        return self._ended(thread, state.values)


def draw(what: str, out: Path | None, db: Path, *, expand: bool, open_agents: bool) -> None:
    picture = view.draw(_subject(what, db), expand=expand, open_agents=open_agents)
    print(picture.mermaid if out is None else f"Wrote {picture.save(out)}")


def _subject(what: str, db: Path) -> Pregel[Any, Any, Any, Any] | Plan | StateSnapshot:
    if what in STRATEGIES:
        return build_agent(ScriptedModel(), strategy=what)
    if Path(what).is_file() or what.endswith((".yaml", ".yml", ".json", ".py")):
        return read_plan_file(what)
    return load_graph(what) if ":" in what else Threads(db).state(what)
