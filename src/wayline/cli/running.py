"""`wayline run`, `wayline resume` and `wayline draw`."""

import asyncio
import json
import re
import shlex
import sys
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from wayline import view
from wayline.cli.terminal import Printer, ask_person
from wayline.cli.threads import Recipe, Threads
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


class Driver:
    """Runs a thread at the terminal, until it ends or waits for a decision. Its methods return the exit code."""

    def __init__(self, db: Path, default_db: Path, as_json: bool, report: Path | None) -> None:
        self._threads, self._printer = Threads(db), Printer(as_json)
        self._report = report and checked_path(report).resolve()
        self._db_flag = [] if self._threads.path == Threads(default_db).path else ["--db", str(self._threads.path)]

    def start(self, recipe: Recipe, input: dict[str, Any], thread: str | None) -> int:
        if thread and recipe == Recipe():  # with no flags, a conversation keeps its agent
            recipe = self._threads.find(thread) or recipe
        graph, thread = recipe.build(self._threads.store), thread or uuid.uuid4().hex[:12]
        if "task" in input and "task" not in graph.channels:
            if "messages" not in graph.channels:
                raise AuthorError(f"{recipe.graph} takes no task. Give its input as JSON, with --input.")
            input["messages"] = [("user", input.pop("task"))]
        self._threads.save(thread, recipe)
        return self._drive(graph, input, thread)

    def resume(self, thread: str, max_calls: int | None) -> int:
        recipe = self._threads.recipe(thread)
        if max_calls and recipe.graph:
            raise AuthorError(f"{recipe.graph} has its own budget. Raise it there, and resume without --max-calls.")
        if max_calls:
            self._threads.save(thread, recipe := replace(recipe, max_calls=max_calls))
        return self._drive(recipe.build(self._threads.store), None, thread)

    def retry(self, thread: str) -> int:
        recipe = self._threads.recipe(thread)
        if not isinstance(graph := recipe.build(self._threads.store), Graph):
            raise AuthorError(
                f"{recipe.graph} is no Wayline agent or Workflow. `wayline resume` runs a failed node again."
            )
        return self._drive(graph, RetryFailed(), thread)

    def _command(self, name: str, thread: str) -> str:
        return shlex.join(["wayline", name, thread, *self._db_flag])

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
        """Run the graph under asyncio, so that Ctrl-C cancels calls under way. Questions are asked outside the loop."""
        threads, printer = self._threads, self._printer
        advice = f"To go on: {self._command('resume', thread)}"
        config: RunnableConfig = {"configurable": {"thread_id": thread}}

        async def advance(input: Any) -> StateSnapshot:
            async with AsyncSqliteSaver.from_conn_string(str(threads.path)) as saver:
                attached = graph.copy({"checkpointer": saver})
                if not isinstance(input, dict) and not (await attached.aget_state(config)).created_at:
                    raise ResumeError(f"Thread {thread} was stopped before its task was stored. Run the task again.")
                async for event in attached.astream(input, config, stream_mode="custom"):
                    printer.event(event)
                return await attached.aget_state(config)

        async def save_report(path: Path) -> None:
            async with AsyncSqliteSaver.from_conn_string(str(threads.path)) as saver:
                if "trace" in (state := await graph.copy({"checkpointer": saver}).aget_state(config)).values:
                    print(f"Wrote {view.draw(state).save(path)}", file=sys.stderr)

        try:
            with threads.claimed(thread), asyncio.Runner() as runner:
                while (state := runner.run(advance(input))).interrupts:
                    decisions = ask_person(state.interrupts, printer)
                    if not decisions:
                        printer.paused(thread, state.interrupts, advice)
                        return PAUSED
                    input = Command(resume=decisions)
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
