"""The manual's programs run, and its links lead somewhere."""

import re
import runpy

import pytest

import wayline
from tests.conftest import ROOT
from wayline.testing import ScriptedModel

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def any_model():
    return ScriptedModel(lambda messages: {"steps": []} if '"steps"' in messages[0].text else "An answer.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_programs_run_and_its_links_hold(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    blocks = [code for needs, code in re.findall(r"(<!-- needs.*\n)?```python\n((?s:.*?))```", text) if not needs]
    (program := tmp_path / "program.py").write_text("\n".join(blocks), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wayline, "chat_model", any_model)
    runpy.run_path(str(program))
    for plan in re.findall(r"```yaml\n((?s:.*?))```", text):
        assert wayline.Plan.parse(plan).steps
    for target in re.findall(r'(?:\]\(|src=")([^)"#:]+)[)"#]', text):
        assert (page.parent / target).exists(), target
