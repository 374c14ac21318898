from pathlib import Path

import pytest

from benchmarks.cluster import Cluster
from benchmarks.processes import Server

GRAPHS = [f"{Path(__file__).with_name('served.py')}:{name}" for name in ("agent", "flow", "plain")]
ANN, BO = "ann-key-0123456789", "bo-key-01234567890"
FLAGS = ["--mcp", "--context", "language", "--max-runs", "4"]


@pytest.fixture(scope="session", params=["sqlite", pytest.param("cluster", marks=pytest.mark.outside)])
def served(request, tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("served"), {"WAYLINE_API_KEYS": f"ann:{ANN},{BO}"}
    if request.param == "sqlite":
        with Server(folder, *GRAPHS, *FLAGS, **keys) as server:
            yield server
    else:
        with Cluster(folder, *GRAPHS) as cluster:
            cluster.worker()
            cluster.worker()
            yield cluster.api(*FLAGS, **keys)


def noted(server):
    return (server.folder / "log").read_text().splitlines() if (server.folder / "log").exists() else []
