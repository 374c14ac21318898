"""`wayline compare`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from wayline import comparing, scorers
from wayline.cli.terminal import one_line
from wayline.cli.threads import Recipe
from wayline.comparing.report import checked_path
from wayline.comparing.tasks import read_tasks
from wayline.loading import load_function, load_graph
from wayline.models import chat_model
from wayline.state.errors import AuthorError


def contenders(
    graphs: list[str], strategies: list[str], plans: list[str], model: str | None, tools: list[str] | None
) -> dict[str, Any]:
    """Build the agents that the flags name."""
    given = strategies or ([] if graphs or plans else ["react,rewoo,hybrid"])
    names = [name.strip() for each in given for name in each.split(",")]
    agents = {name: Recipe(strategy=name, model=model, tools=tools).build() for name in names}
    agents |= {plan: Recipe(plan=plan, model=model, tools=tools).build() for plan in plans}
    return agents | {spec: load_graph(spec) for spec in graphs}


def compare(
    tasks: Path,
    build_agents: Callable[[], dict[str, Any]],
    model: str | None,
    scorer: str,
    reset: str | None,
    repeats: int,
    concurrency: int,
    save: Path | None,
    out: list[Path],
    as_json: bool,
) -> None:
    listed, targets = read_tasks(tasks), [checked_path(path) for path in out]
    if tasks.resolve() in [target.resolve() for target in targets]:
        raise AuthorError(f"The report would overwrite {tasks}. Name another file.")
    save = save or tasks.with_name(f"{tasks.name}.runs.jsonl")
    print(f"Runs are kept in {save}, and are run again only if their graph or task has changed.", file=sys.stderr)
    score = _scorer(scorer, model)
    report = comparing.compare(
        build_agents(),
        listed,
        scorer=score,
        repeats=repeats,
        concurrency=concurrency,
        save=save,
        reset=load_function(reset) if reset else None,
    )
    print(report.to_json() if as_json else report)
    for target in targets:
        report.save(target)
    results = [trial.result for trial in report.trials]
    errors = [result["stop_detail"] for result in results if result["stop_reason"] in ("error", "unscored")]
    if errors:
        print(f"{len(errors)} runs ended in an error. The first: {one_line(errors[0], 600)}", file=sys.stderr)
    if len(errors) == len(report.trials):
        raise typer.Exit(1)


def _scorer(name: str, model: str | None) -> str | Callable[..., float]:
    if tolerance := re.fullmatch(r"number:(\d*\.?\d+)", name):
        return scorers.number(float(tolerance[1]))
    if name == "judge":
        return scorers.judge(chat_model(model))
    return load_function(name) if ":" in name else name
