"""The official filesystem and everything servers, in TypeScript. `.ci/run` installs them in `NODE_PACKAGES`."""

import os
from pathlib import Path

import jsonschema
import pytest

from tests.kit import records
from wayline import Plan, build_agent
from wayline.nodes import Toolbox
from wayline.testing import ScriptedModel, call
from wayline.tools import mcp_tools

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def tools(folder):
    programs = Path(os.environ["NODE_PACKAGES"], "node_modules", ".bin")
    files = {"command": str(programs / "mcp-server-filesystem"), "args": [str(folder)], "trusted": True}
    with mcp_tools({"files": files, "everything": {"command": str(programs / "mcp-server-everything")}}) as tools:
        yield tools


def test_every_tool_is_listed_with_all_its_parameters(tools):
    box = Toolbox.of(tools)
    assert {"read_text_file", "edit_file", "get-sum"} <= box.keys()
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(box[tool.name].schema)
        assert box[tool.name].parameters.keys() == tool.args_schema.get("properties", {}).keys()
    assert (box["read_text_file"].may_write, box["write_file"].may_write, box["echo"].may_write) == (False, True, True)


def test_under_react(tools, folder, run):
    path = str(folder / "note.txt")
    edit = {"path": path, "edits": [{"oldText": "一", "newText": "two"}]}
    calls = [
        call("write_file", path=path, content="一"),
        call("edit_file", **edit, dry_run=True),
        call("edit_file", **edit, dryRun=True),
        call("read_text_file", path=path, head=None),
        call("read_text_file", path=str(folder / "none.txt")),
        call("get-resource-links", count=2),
        call("get-tiny-image"),
    ]
    model = ScriptedModel([*calls, "Done."])
    seen = records(run(build_agent(model, tools), "go"), "observation")
    assert [observation.status for observation in seen] == ["done", "invalid", "done", "done", "failed", "done", "done"]
    assert seen[3].value == {"content": "一"} and seen[5].value.count("demo://") == 2
    assert any(part.get("type") == "image" for part in model.requests[-1][-1].content)


def test_in_a_program(tools, folder, run):
    program = f"""
for city in ["Chicago", "New York"]:
    weather = get_structured_content(location=city)
    write_file(path=f"{folder}/{{city}}.txt", content=get_sum(a=weather["temperature"], b=1))
answer = read_text_file("{folder}/Chicago.txt")["content"]
"""
    result = run(build_agent(ScriptedModel(), tools, plan=Plan.from_python(program)), "go")
    assert result["answer"] == (folder / "Chicago.txt").read_text() and result["answer"].startswith("The sum of")
    assert result["stop_reason"] == "done" and (folder / "New York.txt").exists()
