"""Every code block of the manual runs or is marked with what it needs, and every link leads somewhere."""

import re
import shutil

import pytest

from tests.conftest import ROOT
from tests.samples import run_samples

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_blocks_run_and_its_links_hold(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run_samples(text, tmp_path, monkeypatch)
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
