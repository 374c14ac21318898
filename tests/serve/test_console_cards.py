"""In Chromium: a click decides only a question that stood under the pointer long enough to be read."""

import httpx
import pytest

from benchmarks.processes import Server, until
from tests.browser import watched_page
from tests.serve.conftest import GRAPHS

pytestmark = pytest.mark.outside
GAPS = [0, 80, 150, 250, 400]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("cards"), *GRAPHS) as server:
        yield server


class Desk(httpx.Client):
    def ask(self, thread, task):
        body = {"assistant_id": "agent", "input": {"task": task}, "if_not_exists": "create"}
        return self.post(f"/threads/{thread}/runs/wait", json=body).json()["__interrupt__"][0]["id"]

    def approve(self, thread, question):
        body = {"assistant_id": "agent", "command": {"resume": {question: {"type": "approve"}}}}
        self.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()

    def threads(self):
        return self.post("/threads/search", json={"limit": 100}).json()

    def wait_until_idle(self):
        until(lambda: all(thread["status"] != "busy" for thread in self.threads()))

    def decided(self):
        """Return the texts of the mails that were decided."""
        self.wait_until_idle()
        runs = [run for each in self.threads() for run in self.get(f"/threads/{each['thread_id']}/runs").json()]
        return sorted(each["question"]["args"]["text"] for run in runs for each in run["decisions"])


@pytest.fixture
def desk(server):
    with Desk(base_url=server.url, timeout=60) as desk:
        yield desk
        desk.wait_until_idle()
        for thread in desk.threads():
            desk.delete(f"/threads/{thread['thread_id']}").raise_for_status()


def card(page, text):
    return page.locator(".question", has_text=f'mail(text="{text}")')


def point_at(page, text, button="Approve"):
    """Rest the pointer on a button that takes clicks, and return where that is."""
    button = card(page, text).get_by_role("button", name=button)
    button.click(trial=True)
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_twice(page, spot, gap):
    page.mouse.click(*spot)
    page.wait_for_timeout(gap)
    page.mouse.click(*spot)
    page.wait_for_timeout(300)


@pytest.mark.parametrize("gap", GAPS)
def test_a_double_click_decides_one_card_which_stays_with_its_outcome(server, desk, gap):
    for name in "abc":
        desk.ask(name, f"mail:{name}")
    with watched_page(f"{server.url}/#inbox") as page:
        spot = point_at(page, "a")
        places = [card(page, name).bounding_box() for name in "abc"]
        click_twice(page, spot, gap)
        assert desk.decided() == ["a"]
        card(page, "a").get_by_text("Approved").wait_for()
        assert [card(page, name).bounding_box() for name in "abc"] == places


@pytest.mark.parametrize("view", ["inbox", "thread/loop"])
def test_clicking_on_and_on_never_reaches_the_next_question_of_a_loop(server, desk, view):
    desk.ask("loop", "mail:one mail:two")
    with watched_page(f"{server.url}/#{view}") as page:
        spot = point_at(page, "one")
        for _ in range(8):
            click_twice(page, spot, 200)
        assert desk.decided() == ["one"]
        assert card(page, "two").bounding_box()["y"] > spot[1]
        card(page, "two").get_by_role("button", name="Reject").click()
        card(page, "two").get_by_text("Rejected").wait_for()


def test_a_card_that_another_has_decided_keeps_its_place(server, desk):
    first, *_ = [desk.ask(name, f"mail:{name}") for name in "abc"]
    with watched_page(f"{server.url}/#inbox") as page:
        spot = point_at(page, "b")
        desk.approve("a", first)
        page.get_by_role("button", name="Inbox (2)").wait_for()
        page.mouse.click(*spot)
        page.get_by_role("button", name="Inbox (1)").wait_for()
        assert desk.decided() == ["a", "b"]
        assert "Not waiting" in card(page, "a").inner_text()


def test_a_card_that_has_just_come_or_moved_takes_no_click(server, desk):
    desk.ask("a", "mail:a")
    with watched_page(f"{server.url}/#inbox") as page:
        spot = point_at(page, "a")
        # Clicked from within the page, since a busy machine would deliver the mouse's click too late to tell.
        page.evaluate("""() => new MutationObserver((changes, observer) => {
            const second = document.querySelectorAll(".question .primary")[1];
            if (second) observer.disconnect(), second.click();
        }).observe(document.body, { childList: true, subtree: true })""")
        desk.ask("b", "mail:b")
        point_at(page, "b")
        page.mouse.click(*spot)
        card(page, "a").get_by_text("Approved").wait_for()
        point_at(page, "b")
        page.get_by_role("button", name="Clear decided").evaluate(
            "clear => { clear.click(); document.querySelector('.question .primary').click() }"
        )
        assert point_at(page, "b") == spot
        assert desk.decided() == ["a"]


def test_a_double_click_on_edit_decides_nothing(server, desk):
    desk.ask("a", "mail:a")
    with watched_page(f"{server.url}/#inbox") as page:
        click_twice(page, point_at(page, "a", "Edit"), 150)
        assert desk.decided() == []
