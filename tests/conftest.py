import asyncio
import gc
import os
from pathlib import Path

import certifi
import pytest
from hypothesis import settings

from tests.mock_server import MockServer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
PROVIDERS = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OLLAMA_")


def pytest_collection_finish():
    """Modules and collected tests live to the end, and the collector would go through them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """Each HTTP client loads its trusted roots, which takes 30 ms for the usual bundle. The mocks use no TLS."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    (path := tmp_path_factory.mktemp("tls") / "root.pem").write_text(first + end, encoding="utf-8")
    return path


@pytest.fixture(autouse=True)
def no_real_provider(request, monkeypatch, tmp_path, one_certificate):
    """No test can reach a provider, a tracer, the hub or the user's own threads by accident."""
    for name in list(os.environ):
        if name.startswith((*PROVIDERS, "LANGSMITH_", "LANGCHAIN_", "WAYLINE_")):
            monkeypatch.delenv(name)
    if not request.node.get_closest_marker("outside"):
        monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("WAYLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WAYLINE_DB", str(tmp_path / "threads.db"))


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    """Run a graph, once through each entry point."""

    def run(graph, input, config=None, **options):
        input = {"task": input} if isinstance(input, str) else input
        if request.param == "invoke":
            return graph.invoke(input, config, **options)
        return asyncio.run(graph.ainvoke(input, config, **options))

    return run


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


@pytest.fixture
def data():
    """Read a file of the public data sets, which are not part of this repository."""
    import json

    folder = Path(os.environ.get("PUBLIC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent: set PUBLIC_DATA to their folder")
    return lambda name: [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]
