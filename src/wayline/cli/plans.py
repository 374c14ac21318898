"""`wayline plans` and `wayline freeze`."""

import json
from pathlib import Path
from typing import Any

from wayline import freezing
from wayline.cli.terminal import one_line, printable
from wayline.cli.threads import Threads
from wayline.comparing.running import saved_lines
from wayline.events import from_json
from wayline.graphs.compiled import Graph
from wayline.learned import LearnedPlans
from wayline.loading import load_graph
from wayline.reading import read_text
from wayline.state.errors import AuthorError, WaylineError
from wayline.state.library import summary
from wayline.state.values import choices


def learned(graph: str | None, user: str | None, db: Path) -> LearnedPlans:
    if graph is None:
        return LearnedPlans(Threads(db).store(), user=user)
    agent = load_graph(graph)
    if not isinstance(agent, Graph) or agent.setup is None or agent.store is None:
        raise AuthorError(f"{graph} is not an agent with a store. Name one that was built with learn=True.")
    return LearnedPlans(agent.store, agent=agent.setup.name, user=user)


def show_all(plans: LearnedPlans) -> None:
    lines = [summary(plan) for plan in plans.list()]
    lines += [f"{name} is retired: {why}" for name, why in plans.retired().items()]
    for line in lines or ["Nothing has been learned. Run tasks with --learn, or check --user and --db."]:
        print(one_line(line, 300))


def show(plans: LearnedPlans, name: str) -> None:
    print(printable(plans.get(name).to_python()), end="")


def export(plans: LearnedPlans, folder: Path) -> None:
    print(printable("\n".join(f"Wrote {path}" for path in plans.export(folder)) or "There is no plan to export."))


def delete(plans: LearnedPlans, names: list[str], *, everything: bool) -> None:
    if bool(names) == everything:
        raise AuthorError("Name the plans to delete, or give --all.")
    for name in names:
        plans.get(name)  # a wrong name deletes nothing
    for name in dict.fromkeys(names):
        plans.delete(name)
    if everything:
        plans.clear()
    print(one_line(f"Deleted {', '.join(names) or 'everything that was learned'}.", 300))


def freeze(runs: list[str], agent: str | None, out: Path | None, db: Path, model: str | None, name: str | None) -> None:
    if out and (out.exists() or not out.parent.is_dir()):
        raise AuthorError(f"{out} exists, and may hold a person's edits, or its folder does not. Name another file.")
    plan = freezing.freeze([result for run in runs for result in _results(run, agent, db)], model=model, name=name)
    if out is None:
        print(plan.to_yaml(), end="")
        return
    out.write_text(plan.to_python() if out.suffix.lower() == ".py" else plan.to_yaml(), encoding="utf-8")
    print(printable("\n".join([str(plan), *(f"Check: {note}" for note in plan.notes), f"Wrote {out}"])))


def _results(name: str, agent: str | None, db: Path) -> list[dict[str, Any]]:
    if name.endswith(".jsonl") and Path(name).is_file():
        entries = saved_lines(Path(name))
        agents = list(dict.fromkeys(entry["agent"] for entry in entries))
        if (agent := agent or (agents[0] if len(agents) == 1 else None)) not in agents:
            raise AuthorError(f"Say whose runs to freeze, with --agent. {choices(agent or '', agents)}")
        return [from_json(entry["result"]) for entry in entries if entry["agent"] == agent and entry["score"] == 1]
    if not name.endswith((".json", ".jsonl")):
        return [dict(Threads(db).state(name).values)]
    try:
        return [from_json(json.loads(read_text(name)))]
    except WaylineError:
        raise
    except (ValueError, LookupError, TypeError):
        raise AuthorError(f"{name} is not what `wayline run --json` printed for a finished run.") from None
