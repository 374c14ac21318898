"""The console's jobs, in Chromium: on a server with keys, and under `wayline inspect`."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks.processes import Server, until
from tests import forked
from tests.browser import NASTY, watched_page
from tests.serve.conftest import ANN, BO, GRAPHS, noted


def start(page, task, graph="agent"):
    page.get_by_role("button", name="New task").click()
    page.locator("dialog").get_by_label("Graph").select_option(graph)
    page.get_by_label("Task", exact=True).fill(task)
    page.get_by_role("button", name="Start").click()
    page.locator("dialog").wait_for(state="detached")


def has_status(page, status):
    page.locator(".head .pill", has_text=status).wait_for()


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


@pytest.mark.outside
def test_an_owner_starts_watches_and_cancels_and_a_reviewer_decides(tmp_path):
    server = Server(tmp_path, *GRAPHS, "--reviewer", "bo", WAYLINE_API_KEYS=f"ann:{ANN},bo:{BO}")
    with server, watched_page(server.url) as page:
        sign_in(page, "wrong")
        page.get_by_text("does not know this key").wait_for()
        sign_in(page, ANN)
        start(page, "note:first gate:never")
        page.get_by_role("treeitem").filter(has_text='note(text="first")').wait_for()
        has_status(page, "running")
        page.get_by_role("button", name="Cancel run").click()
        has_status(page, "unfinished")
        start(page, "crash")
        has_status(page, "failed")
        assert "hunter2" not in page.content() and not page.get_by_role("button", name="Run again").count()
        nasty = NASTY.replace(" ", "/")
        start(page, f"mail:{nasty} mail:two mail:three")
        has_status(page, "paused")
        page.get_by_label("Status").select_option("error")
        page.wait_for_function("document.querySelectorAll('.thread').length === 1")

        page.get_by_role("button", name="Sign out").click()
        sign_in(page, BO)
        page.get_by_role("button", name="Inbox (1)").click()
        page.locator(".question", has_text="onerror").get_by_role("button", name="Approve").click()
        card = page.locator(".question", has_text='mail(text="two")')
        card.get_by_role("button", name="Edit").click()
        card.get_by_role("textbox", name="text").fill("2")
        card.get_by_role("button", name="Approve as edited").click()
        page.locator(".question", has_text='mail(text="three")').get_by_role("link").click()
        page.locator(".question").get_by_role("button", name="Reject").click()
        has_status(page, "done")
        assert [line for line in noted(server) if line.startswith("mailed")] == [f"mailed {nasty}", "mailed 2"]
        assert "decided by bo" in page.get_by_label("Run", exact=True).inner_text()

        start(page, '{"chore": "note:mine"}', "flow")
        page.locator('.canvas [data-key="node:do"]').wait_for()
        has_status(page, "done")
        page.locator('.canvas [data-key="node:do"]').click()
        page.get_by_role("button", name="Run again from here").click()
        page.locator("dialog", has_text='done: note(text="mine")').get_by_label("chore").fill("note:other")
        page.get_by_role("button", name="Run again", exact=True).click()
        page.locator(".question", has_text="another branch").get_by_role("button", name="Approve").click()
        page.get_by_role("treeitem").filter(has_text='note(text="other")').wait_for()

        start(page, "{}", "plain")
        page.get_by_label("Your answer").fill("Ann")
        page.get_by_role("button", name="Send as text").click()
        page.locator(".question", has_text="And?").wait_for()


@contextmanager
def inspecting(folder):
    """The console on three threads of `wayline run`: one done, one waiting, and one failed whose graph is gone."""
    env = {**os.environ, "SERVED_FOLDER": str(folder), "WAYLINE_DB": str(folder / "threads.db")}
    (gone := folder / "gone.py").write_text(Path(GRAPHS[0].rpartition(":")[0]).read_text())
    wayline = [sys.executable, "-m", "wayline"]
    for thread, graph, task in [
        ("done", GRAPHS[0], "note:a"),
        ("waits", GRAPHS[0], "mail:b"),
        ("fails", f"{gone}:agent", "crash"),
    ]:
        forked.wayline("run", graph, task, "--thread", thread, env=env)
    gone.unlink()
    with subprocess.Popen([*wayline, "inspect", "--no-browser"], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_wayline_inspect_serves_the_command_lines_threads(tmp_path):
    with inspecting(tmp_path) as url, httpx.Client(base_url=url, timeout=60) as http:
        threads = {each["thread_id"]: each for each in http.post("/threads/search", json={}).json()}
        assert {id: each["status"] for id, each in threads.items()} == {
            "done": "idle",
            "waits": "interrupted",
            "fails": "error",
        }
        assert "Sign in" in http.get("/").text and "think · failed" in http.get("/threads/fails/report").text
        body = {"assistant_id": threads["fails"]["metadata"]["graph_id"]}
        assert "cannot be built" in http.post("/threads/fails/runs", json=body).text

        [[question]] = threads["waits"]["interrupts"].values()
        body = {
            "assistant_id": threads["waits"]["metadata"]["graph_id"],
            "command": {"resume": {question["id"]: {"type": "approve"}}},
        }
        assert http.post("/threads/waits/runs/wait", json=body).json()["answer"] == "Done: mailed b"
        until(lambda: http.get("/threads/waits").json()["status"] == "idle")


@pytest.mark.outside
def test_wayline_inspect_in_a_browser(tmp_path):
    with inspecting(tmp_path) as url, watched_page(f"{url}#thread/done") as page:
        page.get_by_role("treeitem").filter(has_text="executor model").first.click()
        threads, picture, timeline = (page.locator(part).bounding_box() for part in (".list", ".stage", ".rows"))
        assert threads["x"] < picture["x"] < timeline["x"]
        page.locator(".details summary", has_text="system").wait_for()
        page.get_by_role("treeitem").filter(has_text='note(text="a")').click()
        page.get_by_role("button", name="Run again from here").click()
        page.locator("dialog").get_by_label("text").fill("z")
        page.get_by_role("button", name="Run again", exact=True).click()
        page.locator(".entry.call", has_text='note(text="z")').wait_for()
    assert (tmp_path / "log").read_text().split() == ["a", "z"]
