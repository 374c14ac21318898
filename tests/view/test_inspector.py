"""A saved report and a notebook's cell, in Chromium."""

import pytest

from tests.browser import NASTY, watched_page
from tests.view import scenes
from wayline import build_agent, draw
from wayline.testing import ScriptedModel, call

pytestmark = pytest.mark.outside


def opened(result, tmp_path, **options):
    return watched_page(draw(result).save(tmp_path / "run.html").as_uri(), **options)


def row(page, text):
    return page.get_by_role("treeitem").filter(has_text=text)


def test_a_box_a_row_a_line_and_a_write_each_show_what_went_in_and_out(tmp_path):
    with opened(scenes.replan().invoke("Remind about N-1."), tmp_path) as page:
        details = page.locator(".details")
        row(page, "planner model").nth(1).click()
        assert "Remind about N-1." in details.text_content() and "not a plan (" in details.text_content()
        page.keyboard.press("ArrowUp")
        page.keyboard.press("ArrowUp")
        assert "Why it was rejected" in details.inner_text()
        page.get_by_role("tab", name="Plan 1").click()
        page.locator('.canvas [data-key="line:1"]').click()
        assert "no customer 'gone'" in details.inner_text() or "no such customer" in details.inner_text()
        page.get_by_role("tab", name="Code 2").click()
        page.locator(".panel tr").nth(1).click()
        assert "sent to c1@example.com" in details.inner_text()
        page.get_by_role("tab", name="Ledger").click()
        assert page.locator(".panel tr.chosen").count() == 1


def test_pan_zoom_fold_search_and_dark(tmp_path):
    with opened(scenes.loop().invoke("Remind."), tmp_path) as page:
        picture = page.locator(".canvas svg")
        before = picture.bounding_box()
        page.get_by_label("Zoom in").click()
        page.mouse.move(60, 300)
        page.mouse.down()
        page.mouse.move(160, 300)
        page.mouse.up()
        assert picture.bounding_box()["width"] > before["width"] and picture.bounding_box()["x"] > before["x"]
        assert row(page, "remind(").count() <= 1
        row(page, "remind ×500").locator(".twist").click()
        assert row(page, "remind(email").count() == 500
        page.get_by_label("Search the run").fill('"N-499"')
        row(page, "remind(email").click()
        assert "item 500 of 500" in page.locator(".details").inner_text() and page.locator("mark").count() == 1
        page.get_by_label("Light or dark").click()
        assert page.evaluate("getComputedStyle(document.querySelector('.canvas rect')).fill") == "rgb(13, 17, 23)"


def test_a_long_timeline_fills_in_where_it_is_scrolled_or_chosen(tmp_path):
    with opened(scenes.loop(800).invoke("Remind."), tmp_path) as page:
        page.get_by_role("tab", name="Ledger").click()
        page.locator(".panel tr").nth(400).click()
        assert '"N-400"' in page.locator('.entry[aria-selected="true"]').text_content()
        assert not row(page, '"N-799"').count()
        page.get_by_role("tree").evaluate("tree => tree.scrollTop = tree.scrollHeight")
        row(page, '"N-799"').wait_for()


def test_on_a_phone_a_tapped_box_shows_its_details_on_the_screen(tmp_path):
    result = scenes.claims().invoke({"claim": "Hail", "amount": 40})
    with opened(result, tmp_path, viewport={"width": 390, "height": 800}) as page:
        details = page.locator(".details")
        page.locator('.canvas [data-key="node:intake"]').click()
        assert "intake done" in details.inner_text() and details.bounding_box()["y"] < 700
        page.get_by_label("Close the details").click()
        assert details.inner_text().startswith("Click a box")  # a workflow has no answer of its own


def test_text_stays_text_in_a_report_and_in_a_cell(tmp_path):
    def echo(text: str) -> dict:
        return {text: text}

    result = build_agent(
        ScriptedModel([call("echo", text=NASTY), call(NASTY), NASTY]), [echo], instructions=NASTY
    ).invoke(NASTY)
    with opened(result, tmp_path) as page:
        assert NASTY in page.locator(".head").inner_text() and NASTY in page.locator(".markdown").inner_text()
        for number in range(page.get_by_role("treeitem").count()):
            page.get_by_role("treeitem").nth(number).click()
            assert not page.locator(".details img, .details svg").count()
    (cell := tmp_path / "cell.html").write_text(draw(result)._repr_mimebundle_()["text/html"], encoding="utf-8")
    with watched_page(cell.as_uri()) as page:
        assert NASTY in page.frame_locator("iframe").locator(".head").inner_text()
        assert not page.get_by_alt_text("diagram").is_visible()


def test_without_scripts_the_report_still_unfolds(tmp_path):
    with opened(scenes.replan().invoke("Remind about N-1."), tmp_path, java_script_enabled=False) as page:
        step = page.locator("details", has=page.locator("summary b", has_text="who")).first
        inside = step.get_by_text("there is no customer").first
        assert page.locator("svg").first.is_visible() and not inside.is_visible()
        step.locator("summary").first.click()
        assert inside.is_visible()


def test_no_label_spills_out_of_its_box(tmp_path):
    with watched_page(draw(scenes.claims()).save(tmp_path / "graph.html").as_uri()) as page:
        spills = page.evaluate("""() => [...document.querySelectorAll('svg text')].filter(text => {
            const box = text.parentNode.firstChild.tagName === 'title' && text.getAttribute('text-anchor') === 'middle'
            const a = text.getBoundingClientRect()
            const b = (box ? text.parentNode.children[1] : text.closest('svg')).getBoundingClientRect()
            return a.left < b.left || a.right > b.right }).map(text => text.textContent)""")
    assert spills == []
