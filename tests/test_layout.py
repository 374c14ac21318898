import ast
import graphlib
import itertools
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.conftest import ROOT
from wayline.testing import ScriptedModel

FOLDERS = ["state", "nodes", "graphs"]
ENGINE = ["run", "tools", "calls", "model", "programs", "plans"]
LAYERS = ["state", *(f"engine.{name}" for name in ENGINE), "nodes", "graphs"]
SOURCE = {
    ".".join(["wayline", *path.relative_to(base).with_suffix("").parts]).removesuffix(".__init__"): path
    for base, folder in [(ROOT / "src/wayline", "."), *((ROOT, name) for name in FOLDERS)]
    for path in (base / folder).rglob("*.py")
}


def imported(module):
    """Every name that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(SOURCE[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


def uses(module):
    found = {name if name in SOURCE else name.rpartition(".")[0] for name in imported(module)}
    return found & SOURCE.keys()


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    allowed = tuple(f"wayline.{name}" for name in LAYERS[: LAYERS.index(layer) + 1])
    for module in (name for name in SOURCE if name.startswith(f"wayline.{layer}")):
        assert [other for other in uses(module) if not other.startswith(allowed)] == [], module


@pytest.mark.parametrize("depth", [2, 3, 4, 9], ids=["packages", "their parts", "parts of those", "modules"])
def test_there_is_no_import_circle(depth):
    needs = {}
    for module in SOURCE.keys() - {"wayline"}:  # the root only names what is public, and imports it on first use
        part = tuple(module.split(".")[:depth])
        needs.setdefault(part, set()).update({tuple(other.split(".")[:depth]) for other in uses(module)} - {part})
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 10


def test_only_one_file_imports_a_private_name_of_langgraph():
    users = {m for m in SOURCE for name in imported(m) if name.startswith("langgraph") and "._" in name}
    assert users == {"wayline.engine.run.internals"}


def test_the_core_knows_of_no_grammar():
    core = (module for module in SOURCE if module.startswith(tuple(f"wayline.{layer}" for layer in LAYERS)))
    for module in core:
        unknown = "grammar" if ".dialects" in module else "grammar|small model"
        assert not re.search(unknown, SOURCE[module].read_text("utf-8"), re.I), module


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT / "src").parts) for path in (ROOT / "src").rglob("__init__.py")}
    found |= {
        "wayline." + ".".join(p.parent.relative_to(ROOT).parts) for d in FOLDERS for p in (ROOT / d).rglob("*.py")
    }
    assert set(listed) == found


def test_an_agent_is_built_without_the_slow_imports():
    slow = {"jsonschema", "openai", "docstring_parser"}
    program = f"import sys, wayline.tools; from wayline import build_agent; print({slow} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_the_scripted_model_fails_on_an_extra_or_an_unused_reply():
    with pytest.raises(AssertionError, match="Call 1 has no scripted reply"):
        ScriptedModel().invoke("hi")
    with pytest.raises(AssertionError, match="1 scripted replies were not used"), ScriptedModel(["a", "b"]) as model:
        model.invoke("hi")


def test_each_lower_bound_is_the_pinned_version_that_the_tests_run_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
    pins = {canonicalize_name(name): Version(version) for name, version in lines}
    for needed in map(
        Requirement, itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
    ):
        for bound in needed.specifier:
            assert bound.operator != ">=" or Version(bound.version) == pins[canonicalize_name(needed.name)], needed


def test_every_file_that_the_architecture_names_exists():
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8")))
    files = [path.as_posix() for path in (*SOURCE.values(), *(ROOT / "tests").glob("*.py"))]
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
