"""`wayline plans`."""

from pathlib import Path

from wayline.cli.printing import one_line, printable
from wayline.cli.threads import Threads
from wayline.graphs.compiled import Graph
from wayline.learned import LearnedPlans
from wayline.loading import load_graph
from wayline.state.errors import AuthorError
from wayline.state.library import summary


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
