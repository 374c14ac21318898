from pathlib import Path

import pytest

from benchmarks.processes import Server

GRAPHS = [f"{Path(__file__).with_name('served.py')}:{name}" for name in ("agent", "flow", "plain")]
ANN, BO = "ann-key-0123456789", "bo-key-01234567890"
FLAGS = ["--mcp", "--context", "language", "--max-runs", "4"]


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served"), *GRAPHS, *FLAGS, WAYLINE_API_KEYS=f"ann:{ANN},{BO}") as server:
        yield server


def noted(server):
    return (server.folder / "log").read_text().splitlines() if (server.folder / "log").exists() else []
