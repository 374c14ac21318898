"""In Chromium: sleeps and events offer no decision, a question has a control for its type, and deadlines show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.processes import Server, until
from tests import forked
from tests.browser import NASTY, watched_page
from tests.serve.test_console import has_status
from tests.serve.test_console_cards import Desk, desk  # noqa: F401

pytestmark = pytest.mark.outside
GRAPHS = [f"{Path(__file__).with_name('timed.py')}:errand", f"{Path(__file__).with_name('asking.py')}:survey"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("waits"), *GRAPHS) as server:
        yield server


@pytest.fixture
def start(desk: Desk):  # noqa: F811
    def start(thread, graph="errand", **input):
        body = {"assistant_id": graph, "input": input, "if_not_exists": "create"}
        desk.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()
        return desk

    return start


def test_a_sleep_and_an_event_are_shown_and_offer_no_decision(server, start):
    name = NASTY.replace(" ", "/")
    client = start("t", task=f"wait:{name}:9000", aside="sleep:90000")
    with watched_page(f"{server.url}/#thread/t") as page:
        has_status(page, "paused")
        assert f"Waiting for the event {name} until" in page.locator(".waits").inner_text()
        assert page.locator(".question").count() == 0 and page.get_by_role("button", name="Inbox", exact=True).count()
        assert "awaiting event" in page.locator(".thread").inner_text()
        client.post("/threads/t/events", json={"name": name}).raise_for_status()
        page.locator(".thread .pill", has_text="sleeping").wait_for()
        page.get_by_role("button", name="Cancel run").click()
        has_status(page, "unfinished")
        assert not page.locator(".waits").is_visible()
        page.get_by_role("button", name="Go on").click()
        page.locator(".waits", has_text="Sleeping until").wait_for()


def test_each_question_has_a_control_for_its_type(server, start):
    client = start("t", "survey", task="Survey")
    with watched_page(f"{server.url}/#inbox", viewport={"width": 1200, "height": 1600}) as page:  # nothing scrolls

        def answer(question, text=None, button="Answer", outcome="Answered"):
            client.wait_until_idle()
            page.reload()  # each answer closes the other cards while its run goes on
            card = page.locator(".question", has_text=question)
            if text is not None:
                field = card.get_by_label("Your answer")
                {"Which dock?": field.select_option, "When?": field.fill}.get(question, field.press_sequentially)(text)
            card.get_by_role("button", name=button).click()
            card.get_by_text(outcome).first.wait_for()

        answer("Ship?", button="No")
        answer("How?", button="<img")
        answer("Which dock?", outcome="select an item")
        answer("Which dock?", "17")
        answer("How many?", "2.5", outcome="valid value")
        answer("How many?", "009007199254740993")
        answer("How heavy?", "-.5")
        answer("Price?", "19.90")
        answer("When?", "2030-12-31")
        answer("Name?", "42")
        answer("Tip?", button="None")
        answer("Parcel?", "{weight: 1}", outcome="is not JSON")
        answer("Parcel?", "{}", outcome="'weight' is a required property")
        answer("Parcel?", '{"weight": 3}')
    until(lambda: client.get("/threads/t").json()["status"] == "idle")
    assert {key: value for key, value in client.get("/threads/t").json()["values"].items() if "?" in key} == {
        "Ship?": "False",
        "How?": "'<img src=x onerror=alert(1)>'",
        "Which dock?": "17",
        "How many?": "9007199254740993",
        "How heavy?": "-0.5",
        "Price?": "Decimal('19.90')",
        "When?": "datetime.date(2030, 12, 31)",
        "Name?": "'42'",
        "Tip?": "None",
        "Parcel?": "Parcel(weight=3)",
    }


def test_a_card_shows_its_deadline_and_then_that_it_has_expired(server, start):
    client = start("pay", task="pay:5", aside="sleep:9000")
    with watched_page(f"{server.url}/#inbox") as page:
        (approval := page.locator(".question", has_text="pay(")).get_by_text("Expires").wait_for()
        start("ask", task="ask:Many?:8")
        page.locator(".question", has_text="Many?").get_by_text("Expired").wait_for(timeout=60_000)
        approval.get_by_role("button", name="Approve").click()
        until(lambda: client.get("/threads/pay").json()["waiting_for"] == "sleep")
        assert page.locator(".question").count() == 2


def test_wayline_inspect_goes_on_with_a_thread_that_the_command_line_left_waiting(tmp_path):
    db = ["--db", str(tmp_path / "threads.db")]
    forked.wayline("run", GRAPHS[0], "wait:paid", "--thread", "t", *db)
    forked.wayline("send", "t", "paid", *db)
    command = [sys.executable, "-m", "wayline", "inspect", "t", "--no-browser", *db]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with watched_page(re.search(r"http://\S+", process.stdout.readline())[0]) as page:
                page.locator(".waits", has_text="does not wake the thread").wait_for()
                assert not page.get_by_role("button", name="Next task").is_visible()
                page.get_by_role("button", name="Go on").click()
                has_status(page, "done")
        finally:
            process.kill()
