"""Find the code samples of a page of the manual, and run them as a reader would: in order, in one folder."""

import json
import re
import runpy
import shlex

from typer.testing import CliRunner

import wayline.models
from benchmarks.processes import Server
from tests.conftest import ROOT
from wayline.cli import app
from wayline.testing import ScriptedModel, call


def samples_in(page):
    """Return each (language, code), but for those that are marked with something that they need."""
    found = re.findall(r"(<!-- needs.*\n)?^```(\w*)\n((?s:.*?))^```", page, re.M)
    return [(kind, code) for needs, kind, code in found if not needs]


def run_samples(page, folder, monkeypatch, left_out=()):
    """The Python samples run as one program. `folder` holds `examples/`."""
    samples = [sample for sample in samples_in(page) if sample not in left_out]
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    for name, code in re.findall(r"^Save this as `(\w+\.py)`.*\n\n```python\n((?s:.*?))^```", page, re.M):
        (folder / name).write_text(code, encoding="utf-8")
    for module in (wayline, wayline.models):
        monkeypatch.setattr(module, "chat_model", any_model)
    (program := folder / "program.py").write_text("\n".join(c for k, c in samples if k == "python"), encoding="utf-8")
    runpy.run_path(str(program))
    for kind, code in samples:
        assert kind in ("python", "sh", "yaml", "json", "text")
        assert kind != "yaml" or wayline.Plan.parse(code).steps
        assert kind != "json" or json.loads(code)
        for line in code.splitlines() if kind == "sh" else ():
            run_command(line, folder)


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
