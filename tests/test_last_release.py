"""The code samples of the last release's docs run on today's source, less those that the changelog lists.

The docs and their `examples/` are read from git, so these tests need a clone with its history.
"""

import functools
import io
import re
import subprocess
import zipfile

import pytest

from tests.conftest import ROOT
from tests.samples import run_samples, samples_in

LAST_RELEASE = "6ca457651448d7838c70cef15e3fed1aa6ad1010"
"""0.2.0. At each release, name its commit here, and empty the changelog's list."""
HEADING = "### Samples of the last release's docs that no longer run"


@functools.cache
def released_files():
    command = ["git", "archive", "--format=zip", LAST_RELEASE, "README.md", "docs", "examples"]
    return zipfile.ZipFile(io.BytesIO(subprocess.check_output(command, cwd=ROOT, stderr=subprocess.PIPE)))


def released_pages():
    """With no history, give one page, so that its test fails and the other tests are still collected."""
    try:
        return [
            name for name in released_files().namelist() if name.endswith(".md") and not name.startswith("examples/")
        ]
    except (OSError, subprocess.CalledProcessError):
        return ["README.md"]


@pytest.fixture
def release():
    return released_files()


def listed(changelog, release):
    """Return each (page, sample) that the changelog excuses. An entry must name one sample, and give a step."""
    section = changelog.split(HEADING)[1].partition("\n#")[0]
    found = []
    for entry in re.findall(r"^- .*", section, re.M):
        parts = re.fullmatch(r"- `([^`]+)`: `([^`]+)`\W*\w.*", entry)
        assert parts, f"Give a page, a line and the upgrade step: {entry}"
        page = release.read(parts[1]).decode() if parts[1] in release.namelist() else ""
        samples = [sample for sample in samples_in(page) if parts[2] in sample[1]]
        assert len(samples) == 1, f"This names {len(samples)} samples: {entry}"
        found.append((parts[1], samples[0]))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("page", released_pages())
def test_a_released_pages_samples_still_run(page, release, tmp_path, monkeypatch):
    release.extractall(tmp_path, [name for name in release.namelist() if name.startswith("examples/")])
    excused = listed((ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), release)
    left_out = [sample for where, sample in excused if where == page]
    run_samples(release.read(page).decode(), tmp_path, monkeypatch, left_out)


@pytest.mark.slow
@pytest.mark.parametrize(
    "entry",
    [
        "- `docs/agents.md`: `no such line`. Do this.",
        "- `docs/gone.md`: `import`. Do this.",
        "- `docs/agents.md`: `import`. Do this.",
        "- `docs/agents.md`: `careful = Strategy.named`",
    ],
)
def test_an_entry_must_name_one_sample_and_give_a_step(entry, release):
    assert len(listed(f"{HEADING}\n- `docs/agents.md`: `careful = Strategy.named`. Do this.", release)) == 1
    with pytest.raises(AssertionError):
        listed(f"{HEADING}\n{entry}", release)
