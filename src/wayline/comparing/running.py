"""`compare`: run every agent on every task, and keep each result as it comes."""

import inspect
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from rich.console import Console
from rich.progress import track

from wayline.comparing.fingerprint import Fingerprints
from wayline.comparing.invoking import as_shown, check_task, gives_answer, run_task
from wayline.comparing.report import Report, Trial
from wayline.comparing.scoring import scored, scorer_for
from wayline.comparing.tasks import checked_task, read_tasks
from wayline.engine.run.stopping import stopping_together
from wayline.engine.run.sync_async import in_thread
from wayline.events import from_json, to_json
from wayline.state.errors import AuthorError
from wayline.state.values import as_text, digest


def compare(
    agents: Mapping[str, Pregel[Any, Any, Any, Any]],
    tasks: Iterable[Mapping[str, Any]] | str | os.PathLike[str],
    *,
    scorer: str | Callable[..., float | bool] = "match",
    repeats: int = 1,
    concurrency: int = 4,
    save: str | os.PathLike[str] | None = None,
    progress: bool = True,
    reset: Callable[[], object] | None = None,
) -> Report:
    """Run each agent on each task, and report accuracy, cost and time.

    Args:
        agents: Compiled graphs of any kind, by name.
        tasks: Dicts, or a file of them. Each has a `task` in words or a graph's `inputs` or both, perhaps a `context`,
            and what is `expected`. A list there means any of its items, and a dict is matched against those keys of
            the result.
        scorer: `match`, `contains`, `exact`, `f1`, `number`, `writes`, or a function of the answer, what was expected
            and, if it has a third parameter, the task. A parameter named `writes` gets the run's writes, and one named
            `values` its result. Under `match`, a reply that only mentions the expected answer is unconfirmed.
        repeats: How often each task is run.
        concurrency: How many runs go on at once.
        save: A JSONL file that gets each result as it comes. Results that are in it already are not run again,
            unless their graph or task has changed.
        progress: Show a progress bar.
        reset: Puts the world back before each run. Runs then go one at a time, and each is scored before the next.
    """
    listed = (
        read_tasks(tasks)
        if isinstance(tasks, str | os.PathLike)
        else [checked_task(t, f"Task {n}") for n, t in enumerate(tasks, 1)]
    )
    graphs = list(agents.values()) if isinstance(agents, Mapping) else []
    if not (listed and graphs and all(isinstance(graph, Pregel) for graph in graphs)):
        raise AuthorError('compare needs tasks, and compiled graphs by name: compare({"react": agent}, tasks).')
    if min(repeats, concurrency) < 1:
        raise AuthorError("repeats and concurrency must be 1 or more.")
    if reset is not None and (not callable(reset) or inspect.iscoroutinefunction(reset)):
        raise AuthorError("reset must be a plain function with no arguments. Call an async one with asyncio.run.")
    for number, task in enumerate(listed, 1):
        check_task(task, agents, f"Task {number}")
    score = scorer_for(scorer, listed, [name for name, graph in agents.items() if not gives_answer(graph)])
    path = Path(save).expanduser() if save else None
    saved = load_results(path) if path else {}
    fingerprints = Fingerprints()

    def attempt(key: str, name: str, number: int, config: RunnableConfig) -> Trial:
        task = listed[number]
        inputs = as_shown(task.get("inputs"))
        trial_of = partial(Trial, name, number, task.get("task") or as_text(inputs), task["expected"], inputs=inputs)
        result, entry = saved.get(key, (None, {}))
        if result and reset:  # the world that a scorer may have looked at is gone, so the run cannot be scored again
            return trial_of(result, entry["score"], entry.get("unconfirmed", False))
        if reset:
            reset()
        result = result or run_task(agents[name], task, config)
        trial = scored(trial_of(result), score)
        if reset:
            fingerprints.note_changes()
        is_final = result["stop_reason"] != "error" and not (reset and trial.result["stop_reason"] == "unscored")
        if path and is_final and trial.score != entry.get("score"):  # `wayline freeze` goes by the latest score
            save_result(path, key, trial, result)
        return trial

    name_of = fingerprints.of if path else lambda value: ""
    settings = {name: name_of(graph) for name, graph in agents.items()}
    scoring = name_of([score, reset]) if reset else None
    parts = ("task", "inputs", "context", *(["expected"] if reset else []))
    given = [name_of([task.get(part) for part in parts]) for task in listed]
    jobs, copies = list[Callable[[RunnableConfig], Trial]](), Counter[str]()
    for number in [*range(len(listed))] * repeats:  # agents take turns, so that a provider's slow spell hits all alike
        for name in agents:
            same = digest(name, settings[name], given[number], scoring)
            copies[same] += 1
            jobs.append(partial(attempt, f"{same}-{copies[same]}", name, number))
    try:
        with stopping_together(None, 1) as [config]:
            return Report(_run_all([partial(job, config) for job in jobs], 1 if reset else concurrency, progress))
    finally:
        fingerprints.note_changes()


def _run_all(jobs: list[Callable[[], Trial]], concurrency: int, progress: bool) -> list[Trial]:
    """Run the jobs on daemon threads, so that Ctrl-C does not wait for the runs under way."""
    started = [in_thread(job) for job in jobs[:concurrency]]
    running, console = set(started), Console(stderr=True)
    is_shown = progress and (console.is_terminal or console.is_jupyter)
    for _ in track(jobs, "Comparing", console=console, disable=not is_shown, transient=True):
        ended = next(as_completed(running))
        running.remove(ended)
        ended.result()  # an error stops the comparison at once
        if len(started) < len(jobs):
            started.append(in_thread(jobs[len(started)]))
            running.add(started[-1])
    return [future.result() for future in started]


FORMAT = 1
_LINE_START = b'{"format": '


def save_result(path: Path, key: str, trial: Trial, result: dict[str, Any]) -> None:
    entry = {"format": FORMAT, "key": key, "agent": trial.agent, "score": trial.score, "result": to_json(result)}
    entry["unconfirmed"] = trial.unconfirmed
    with path.open("ab", buffering=0) as file:  # one write, so that lines do not mix
        file.write(json.dumps(entry).encode() + b"\n")


def saved_lines(path: Path) -> list[dict[str, Any]]:
    """Return the latest entry of each saved run."""
    entries = {}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            entry = json.loads(line)
        except ValueError:
            was_cut_short = _LINE_START.startswith(line[: len(_LINE_START)])  # by a kill
            if was_cut_short or not line.strip():
                continue
            entry = None
        if not isinstance(entry, dict) or entry.get("format") != FORMAT:
            raise AuthorError(
                f"{path}, line {number}: this is not a saved comparison of format {FORMAT}. Name another file."
            )
        entries[entry["key"]] = entry
    return list(entries.values())


def load_results(path: Path) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
    """Return the saved results and their entries by their keys. The file is made, or left ready for its next line."""
    try:
        with path.open("ab+") as file:
            entries = saved_lines(path)
            if file.tell() and not path.read_bytes().endswith(b"\n"):
                file.write(b"\n")
    except OSError as error:
        raise AuthorError(f"Results cannot be saved in {path}: {error.strerror}.") from None
    return {entry["key"]: (from_json(entry["result"]), entry) for entry in entries}
