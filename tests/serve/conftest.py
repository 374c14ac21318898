import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks.cluster import Cluster
from benchmarks.processes import Server

GRAPHS = [f"{Path(__file__).with_name('served.py')}:{name}" for name in ("agent", "flow", "plain")]
ANN, BO = "ann-key-0123456789", "bo-key-01234567890"
FLAGS = ["--mcp", "--context", "language", "--max-runs", "4"]


DESK = Path(__file__).with_name("desk.py")
DESKS = [
    f"{DESK}:{name}" for name in ("agent", "counted", "guarded", "thrifty", "planner", "careful", "learner", "order")
]
PAGE = "http://localhost:3000"
BOTH = ["sqlite", pytest.param("cluster", marks=pytest.mark.outside)]


@contextmanager
def serving(kind, folder, graphs, flags, **env):
    if kind == "sqlite":
        with Server(folder, *graphs, *flags, **env) as server:
            yield server
    else:
        with Cluster(folder, *graphs) as cluster:
            cluster.worker()
            cluster.worker()
            yield cluster.api(*flags, **env)


@pytest.fixture(scope="session", params=BOTH)
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with serving(request.param, folder, GRAPHS, FLAGS, WAYLINE_API_KEYS=f"ann:{ANN},{BO}") as server:
        yield server


@pytest.fixture(scope="session", params=BOTH)
def desk(request, tmp_path_factory):
    flags = ["--authenticate", f"{DESK}:login", "--context", "language", "--context", "user", "--origin", PAGE]
    with serving(request.param, tmp_path_factory.mktemp("desk"), DESKS, flags) as server:
        yield server


@pytest.fixture(scope="module", params=BOTH)
def services(request, tmp_path_factory):
    if request.param == "sqlite":
        yield None
    else:
        with Cluster(tmp_path_factory.mktemp("clocked")) as cluster:
            yield cluster


@pytest.fixture
def site(services, tmp_path, monkeypatch):
    """A server that `on_site` starts in this process."""
    from tests.serve import timed
    from tests.serve.clocked import Site

    monkeypatch.delenv("SERVED_FOLDER", raising=False)
    timed.noted.clear()
    if services is None:
        return Site({"db": str(tmp_path / "db")})
    import psycopg

    with psycopg.connect(services.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'test{uuid.uuid4().hex}')}")
    return Site({"db": f"{services.url.rpartition('/')[0]}/{name}", "temporal": services.args[-1], "queue": name})


class User(httpx.Client):
    """Someone new, with one thread. Names that begin with `rev` are reviewers'."""

    def __init__(self, server, name):
        self.server, self.name, self.thread = server, f"{name}-{uuid.uuid4().hex[:8]}", str(uuid.uuid4())
        super().__init__(base_url=server.url, headers={"x-user": self.name}, timeout=60)

    def run(self, graph="agent", thread=None, **body):
        body = {"assistant_id": graph, "if_not_exists": "create", **body}
        return self.post(f"/threads/{thread or self.thread}/runs/wait", json=body)

    def say(self, text, graph="agent", **body):
        reply = self.run(graph, input={"messages": [{"type": "human", "content": text}]}, **body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def history(self):
        return self.post(f"/threads/{self.thread}/history", json={"limit": 100}).json()

    def paid(self):
        return [line.split()[-1] for line in noted(self.server) if line.startswith(f"{self.name} paid")]


@pytest.fixture
def ann(desk):
    with User(desk, "ann") as user:
        yield user


@pytest.fixture
def rev(desk):
    with User(desk, "rev") as user:
        yield user


def approving(paused):
    return {"resume": {question["id"]: {"type": "approve"} for question in paused["__interrupt__"]}}


def noted(server):
    return (server.folder / "log").read_text().splitlines() if (server.folder / "log").exists() else []
