import ast
import itertools
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.conftest import ROOT
from wayline.testing import ScriptedModel

MAY_IMPORT = {"state": {"state"}, "nodes": {"state", "nodes"}, "graphs": {"state", "nodes", "graphs"}}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
                ours = {name.split(".")[1] for name in names if name.startswith("wayline.")}
                lazy_view = {"view"} if node.col_offset else set()  # for a notebook's display
                assert ours <= MAY_IMPORT[layer] | lazy_view, f"{path} imports {ours}"


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT / "src").parts) for path in (ROOT / "src").rglob("__init__.py")}
    found |= {
        "wayline." + ".".join(p.parent.relative_to(ROOT).parts) for d in MAY_IMPORT for p in (ROOT / d).rglob("*.py")
    }
    assert set(listed) == found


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
