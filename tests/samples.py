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


def run_samples(samples, folder, monkeypatch):
    """The Python samples run as one program. `folder` holds `examples/`."""
    monkeypatch.chdir(folder)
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


