import pytest

from tests import forked

TOOLS = '''
import pathlib, time

def mail(to: str) -> str:
    """Send a mail."""
    with open("sent.txt", "a") as file:
        print(to, file=file)
    return "\\x1b[2J[bold]sent"

def wait(idempotency_key: str) -> str:
    """Wait for a signal."""
    pathlib.Path("waiting").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return "went"
'''


@pytest.fixture
def wayline(server, tmp_path, monkeypatch):
    """The real command, in a folder with modules that are named like ours."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-secret")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.py").write_text(TOOLS)
    for name in ("state", "nodes"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    return forked.wayline
