"""Every code block of the manual runs or is marked with what it needs, and every link leads somewhere."""

import json
import re
import runpy
import shlex
import shutil

import pytest
from typer.testing import CliRunner

import wayline.models
from benchmarks.processes import Server
from tests.conftest import ROOT
from wayline.cli import app
from wayline.testing import ScriptedModel, call

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def any_model(*args, **options):
    """Calls the calculator once where it can, so that there is a run to draw and to freeze."""

    def reply(messages):
        step = {"id": "E1", "tool": "calculator", "args": {"expression": "17 * 23"}}
        if '"steps"' in messages[0].text:
            return {"steps": [step] * ("- calculator(" in messages[-1].text)}
        asks = messages[-1].type == "human" and messages[-1].text == "What is 17 * 23?" and "tools" in messages[0].text
        return call("calculator", **step["args"]) if asks else "391"

    return ScriptedModel(reply)


def run_command(line, folder):
    name, *words = shlex.split(line, comments=True)
    if name == "make":  # `.ci/run` makes these
        assert f"\nmake {words[0]}" in (ROOT / ".ci/run").read_text()
    elif words[0] == "serve":
        Server(folder, *words[1:], OPENAI_BASE_URL="http://127.0.0.1:9/v1", OPENAI_MODEL="unused").start().kill()
    else:
        ended = CliRunner().invoke(app, words, catch_exceptions=False)
        assert (name, ended.exit_code) == ("wayline", 0), ended.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_blocks_run_and_its_links_hold(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    found = re.findall(r"(<!-- needs.*\n)?^```(\w*)\n((?s:.*?))^```", text, re.M)
    blocks = [(kind, code) for needs, kind, code in found if not needs]
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, code in re.findall(r"^Save this as `(\w+\.py)`.*\n\n```python\n((?s:.*?))^```", text, re.M):
        (tmp_path / name).write_text(code, encoding="utf-8")
    for module in (wayline, wayline.models):
        monkeypatch.setattr(module, "chat_model", any_model)
    (program := tmp_path / "program.py").write_text("\n".join(c for k, c in blocks if k == "python"), encoding="utf-8")
    runpy.run_path(str(program))
    for kind, code in blocks:
        assert kind in ("python", "sh", "yaml", "json", "text")
        assert kind != "yaml" or wayline.Plan.parse(code).steps
        assert kind != "json" or json.loads(code)
        for line in code.splitlines() if kind == "sh" else ():
            run_command(line, tmp_path)
    for path, anchor in re.findall(r'(?:\]\(|src=")([^)"#:]*)(?:#([\w-]+))?[)"]', text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_demo_runs_the_readmes_first_example():
    first = re.search(r"^```python\n(.*?)^```", PAGES[0].read_text(encoding="utf-8"), re.M | re.S)[1]
    assert (ROOT / "examples/late_order.py").read_text(encoding="utf-8").endswith(first)
    assert "wayline run examples/late_order.py:build" in (ROOT / "Makefile").read_text()
