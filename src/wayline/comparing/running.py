"""`compare`: run every agent on every task, and keep each result as it comes."""

import inspect
import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from rich.console import Console
from rich.progress import track

from wayline.comparing.fingerprint import describe, fingerprint
from wayline.comparing.report import Report, Trial
from wayline.comparing.scoring import scored, scorer_for
from wayline.comparing.tasks import checked_task, read_tasks
from wayline.engine.run.scope import STOP
from wayline.engine.run.stopping import stopping_together
from wayline.engine.run.sync_async import in_thread
from wayline.events import from_json, to_json
from wayline.graphs.compiled import Graph
from wayline.nodes.conversation import HAS_ANSWER
from wayline.state.budget import Usage
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.trace import Finished
from wayline.state.values import as_text, digest, plain


def compare(
    agents: Mapping[str, Pregel[Any, Any, Any, Any]],
    tasks: Iterable[Mapping[str, Any]] | str | os.PathLike[str],
    *,
    scorer: str | Callable[..., float | bool] = "contains",
    repeats: int = 1,
    concurrency: int = 4,
    save: str | os.PathLike[str] | None = None,
    progress: bool = True,
    reset: Callable[[], object] | None = None,
) -> Report:
    """Run each agent on each task, and report accuracy, cost and time.

    Args:
        agents: Graphs by name. Any graph will do that takes a `task` or `messages`.
        tasks: `{"task": ..., "expected": ...}` each, or a file of them. A list in `expected` means any of those.
        scorer: `contains`, `exact`, `f1`, `number`, `writes`, or a function of the answer, what was expected and,
            if it has a third parameter, the task. A parameter named `writes` gets the run's. See `wayline.scorers`.
        repeats: How often each task is run.
        concurrency: How many runs go on at once.
        save: A JSONL file that gets each result as it comes. Results that are in it already are not run again.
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
    score = scorer_for(scorer, listed)
    path = Path(save).expanduser() if save else None
    saved = load_results(path) if path else {}
    settings = {name: fingerprint(agent) for name, agent in agents.items()}

    def attempt(key: str, name: str, number: int, config: RunnableConfig) -> Trial:
        trial_of = partial(Trial, name, number, listed[number]["task"], listed[number]["expected"])
        if key in saved:
            result, saved_score = saved[key]
            # With `reset`, the world that a scorer may have looked at is gone, so the run cannot be scored again.
            return trial_of(result, saved_score) if reset else scored(trial_of(result), score)
        if reset:
            reset()
        result = _run(agents[name], listed[number], config)
        trial = scored(trial_of(result), score)
        is_final = result["stop_reason"] != "error" and not (reset and trial.result["stop_reason"] == "unscored")
        if path and is_final:
            save_result(path, key, trial.score, name, result)
        return trial

    jobs, copies = list[Callable[[RunnableConfig], Trial]](), Counter[str]()
    for number in [*range(len(listed))] * repeats:  # agents take turns, so that a provider's slow spell hits all alike
        for name in agents:
            task = listed[number]
            scoring = [task["expected"], describe([score, reset])] if reset else []
            same = digest(name, settings[name], task["task"], task.get("inputs"), *scoring)
            copies[same] += 1
            jobs.append(partial(attempt, f"{same}-{copies[same]}", name, number))
    with stopping_together(None, 1) as [config]:
        return Report(_run_all([partial(job, config) for job in jobs], 1 if reset else concurrency, progress))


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


def _run(agent: Pregel[Any, Any, Any, Any], task: dict[str, Any], config: RunnableConfig) -> dict[str, Any]:
    input = {"task": task["task"]} if "task" in agent.channels else {"messages": [("user", task["task"])]}
    if "inputs" in task:
        input["inputs"] = task["inputs"]
    began, state, has_answer = time.perf_counter(), dict[str, Any](), True
    config = {"configurable": {STOP: config["configurable"][STOP], "thread_id": f"compare-{uuid.uuid4()}"}}
    try:  # streamed, so that what a run spent before an error is known
        for values in agent.stream(input, config, stream_mode="values"):
            state = values
        ending = {"stop_reason": "paused" if "__interrupt__" in state else state.get("stop_reason", "done")}
    except AgentStopped as stopped:
        state, ending = stopped.result, {}
        has_answer = bool(state.get("has_answer", True))  # a guest leaves no `Finished` record
    except Exception as error:
        ending = {"stop_reason": "error", "stop_detail": f"{type(error).__name__}: {error}"}
    messages = state.get("messages", [])
    reply = messages[-1] if messages and isinstance(messages[-1], AIMessage) else AIMessage("")
    answer = as_text(plain(state.get("answer") or reply.text))
    ours: dict[str, Any] = {key: state[key] for key in ("stop_reason", "stop_detail") if key in state}
    if isinstance(agent, Graph):
        ours["ledger"] = list(state.get("ledger", []))
    usage = state["usage"] if isinstance(state.get("usage"), Usage) else _usage(messages)
    trace = state.get("trace", []) if isinstance(agent, Graph) else []
    if reply.text == answer:
        has_answer = reply.response_metadata.get(HAS_ANSWER, has_answer)
    endings = (each for each in reversed(trace) if isinstance(each, Finished) and each.answer == answer)
    return {
        **ours,
        **ending,
        "answer": answer,
        "has_answer": next((each.has_answer for each in endings), has_answer),
        "usage": usage,
        "trace": trace,
        "seconds": time.perf_counter() - began,
    }


def _usage(messages: list[AnyMessage]) -> Usage:
    """Count the usage of a graph that is not Wayline's from its messages."""
    replies = [message for message in messages if message.type == "ai"]
    counts = [reply.usage_metadata for reply in replies if reply.usage_metadata]
    read = sum(count.get("input_tokens", 0) for count in counts)
    written = sum(count.get("output_tokens", 0) for count in counts)
    tools = sum(1 for message in messages if message.type == "tool")
    return Usage(model_calls=len(replies), tool_calls=tools, input_tokens=read, output_tokens=written, usd=None)


FORMAT = 1
_LINE_START = b'{"format": '


def save_result(path: Path, key: str, score: float, agent: str, result: dict[str, Any]) -> None:
    entry = {"format": FORMAT, "key": key, "agent": agent, "score": score, "result": to_json(result)}
    with path.open("ab", buffering=0) as file:  # one write, so that lines do not mix
        file.write(json.dumps(entry).encode() + b"\n")


def saved_lines(path: Path) -> list[dict[str, Any]]:
    entries = []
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
        entries.append(entry)
    return entries


def load_results(path: Path) -> dict[str, tuple[dict[str, Any], float]]:
    """Return the saved results and scores by their keys. The file is made, or left ready for its next line."""
    try:
        with path.open("ab+") as file:
            entries = saved_lines(path)
            if file.tell() and not path.read_bytes().endswith(b"\n"):
                file.write(b"\n")
    except OSError as error:
        raise AuthorError(f"Results cannot be saved in {path}: {error.strerror}.") from None
    for result in (entry["result"] for entry in entries):  # in the files of 0.2.0 and before, only the text says so
        result.setdefault("has_answer", not result["answer"].startswith("There is no answer."))
    return {entry["key"]: (from_json(entry["result"]), entry["score"]) for entry in entries}
