"""`wayline run` and `wayline resume`."""

import asyncio
import json
import re
import shlex
import sys
import uuid
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from wayline.cli.asking import ask_person
from wayline.cli.defaults import DEFAULT_DB
from wayline.cli.printing import Printer
from wayline.cli.recipe import Recipe
from wayline.cli.threads import Threads
from wayline.state.errors import AgentStopped, AuthorError, ProviderError, ResumeError
from wayline.view.picture import checked_path, draw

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


def start(
    recipe: Recipe, input: dict[str, Any], thread: str | None, db: Path, as_json: bool, report: Path | None
) -> int:
    threads, report = Threads(db), report and checked_path(report).resolve()
    if thread and recipe == Recipe():  # with no flags, a conversation keeps its agent
        recipe = threads.find(thread) or recipe
    graph, thread = recipe.build(threads.store), thread or uuid.uuid4().hex[:12]
    if "task" in input and "task" not in graph.channels:
        if "messages" not in graph.channels:
            raise AuthorError(f"{recipe.graph} takes no task. Give its input as JSON, with --input.")
        input["messages"] = [("user", input.pop("task"))]
    threads.save(thread, recipe)
    return _drive(graph, input, threads, thread, Printer(as_json), report)


def resume(thread: str, db: Path, as_json: bool, report: Path | None) -> int:
    threads, report = Threads(db), report and checked_path(report).resolve()
    return _drive(threads.recipe(thread).build(threads.store), None, threads, thread, Printer(as_json), report)


def _drive(
    graph: Pregel[Any, Any, Any, Any], input: Any, threads: Threads, thread: str, printer: Printer, report: Path | None
) -> int:
    """Runs under asyncio, so that Ctrl-C cancels calls under way. Questions are asked outside the loop."""
    where = [] if threads.path == DEFAULT_DB.expanduser().resolve() else ["--db", str(threads.path)]
    advice = f"To go on: {shlex.join(['wayline', 'resume', thread, *where])}"
    config: RunnableConfig = {"configurable": {"thread_id": thread}}

    async def advance(input: Any) -> StateSnapshot:
        async with threads.attached(graph) as attached:
            if input is None and not (await attached.aget_state(config)).created_at:
                raise ResumeError(f"Thread {thread} was stopped before its task was stored. Run the task again.")
            async for event in attached.astream(input, config, stream_mode="custom"):
                printer.event(event)
            return await attached.aget_state(config)

    async def save_report(path: Path) -> None:
        async with threads.attached(graph) as attached:
            if "trace" in (state := await attached.aget_state(config)).values:
                print(f"Wrote {draw(state).save(path)}", file=sys.stderr)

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
        printer.result(thread, stopped.result)
        return STOPPED
    except ProviderError as error:
        vars(error)["advice"] = [advice]
        raise
    finally:
        if report:  # however it ended
            asyncio.run(save_report(report))
    printer.result(thread, state.values)
    return DONE if state.values.get("stop_reason", "done") == "done" else STOPPED
