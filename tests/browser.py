import shutil
from contextlib import contextmanager

NASTY = "</script></iframe><img src=x onerror=alert(1)><svg onload=alert(1)><!--"


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet) as it,
    ):
        yield it


@contextmanager
def watched_page(url, **options):
    """A page that must raise nothing, call nobody else, and make no element of anyone's text."""
    own, faults = "/".join(url.split("/")[:3]) if url.startswith("http") else url, []
    with chromium() as browser:
        page = browser.new_page(**options)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(url)
        yield page
        assert not any(frame.locator("[onerror], [onload]").count() for frame in page.frames)
    assert faults == []
