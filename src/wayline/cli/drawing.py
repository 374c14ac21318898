"""`wayline draw`."""

from pathlib import Path
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from wayline import view
from wayline.cli.threads import Threads
from wayline.graphs.agent import build_agent
from wayline.loading import load_graph
from wayline.reading import read_plan_file
from wayline.state.plan import Plan
from wayline.state.strategy import STRATEGIES
from wayline.testing import ScriptedModel


def draw(what: str, out: Path | None, db: Path, *, expand: bool, open_agents: bool) -> None:
    picture = view.draw(_subject(what, db), expand=expand, open_agents=open_agents)
    print(picture.mermaid if out is None else f"Wrote {picture.save(out)}")


def _subject(what: str, db: Path) -> Pregel[Any, Any, Any, Any] | Plan | StateSnapshot:
    if what in STRATEGIES:
        return build_agent(ScriptedModel(), strategy=what)
    if Path(what).is_file() or what.endswith((".yaml", ".yml", ".json", ".py")):
        return read_plan_file(what)
    return load_graph(what) if ":" in what else Threads(db).state(what)
