import inspect
import json
import re
import shutil
import subprocess
import sys

import pytest
from langgraph.graph import StateGraph

from tests.conftest import ROOT
from wayline import Result, build_agent
from wayline.graphs import agent, typed
from wayline.state.schema import AgentInput, AgentResult

EXAMPLES = ["research.py", "analyst.py", "service.py"]


def by_mypy(folder):
    said = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user"], cwd=folder, capture_output=True, text=True
    )
    assert "source files" in said.stdout, said.stdout + said.stderr
    return {(name, int(line)): text for name, line, text in re.findall(r"(\w+\.py):(\d+): error: (.*)", said.stdout)}


def by_pyright(folder):
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, "user"]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    found = json.loads(said[said.index("{") :])["generalDiagnostics"]
    return {(each["file"].rpartition("/")[2], each["range"]["start"]["line"] + 1): each["message"] for each in found}


@pytest.mark.outside
@pytest.mark.parametrize("check", [by_mypy, by_pyright])
def test_a_checker_passes_the_examples_and_reports_each_mistake(check, tmp_path):
    """The files are checked from a user's folder, so Wayline is found only as it is installed, which is editable."""
    shutil.copytree(ROOT / "tests/static", tmp_path / "user", ignore=shutil.ignore_patterns("test_*"))
    for name in EXAMPLES:
        shutil.copy(ROOT / "examples" / name, tmp_path / "user")
    lines = (tmp_path / "user/mistakes.py").read_text().splitlines()
    wrong = {("mistakes.py", number) for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    found = check(tmp_path)
    assert {place: text for place, text in found.items() if place not in wrong} == {}
    assert len(wrong) > 25 and wrong - found.keys() == set()


def test_the_static_types_name_what_the_agent_has():
    in_overloads = {"model", "tools", "output", "context_schema", *agent._Extended.__annotations__}
    assert in_overloads == inspect.signature(build_agent).parameters.keys()
    assert Result.__annotations__.keys() == {*AgentResult.__annotations__, "attachments", "__interrupt__"}
    options = inspect.signature(StateGraph.add_node).parameters.keys() - {
        "self",
        "node",
        "action",
        "destinations",
        "kwargs",
    }
    assert typed.NodeOptions.__annotations__.keys() == options
    assert typed.Task.__annotations__.keys() == AgentInput.__annotations__.keys()
