"""Real Chromium. A test module imports both fixtures:

    from tests.browser import browser, visit  # noqa: F401

`visit(path, **context)` opens a file and returns Playwright's page. A console error, an uncaught exception,
a dialog or a request on any visited page fails the test.
"""

import pytest

from tests import parts

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=parts.chromium(), args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    pages, faults = [], []

    def open_file(path, **context):
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 900}, "offline": True, **context})
        pages.append(page)
        page.set_default_timeout(90_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: _is_own_visit(request) or faults.append(f"request: {request.url}"))
        page.goto(path.resolve().as_uri())
        return page

    yield open_file
    for page in pages:
        page.close()
    assert not faults


def _is_own_visit(request):
    return request.is_navigation_request() and request.url.startswith("file:")


def cut_by_print(page):
    """The tables and cells that do not fit the 718 px between the margins of an A4 sheet."""
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    return page.locator("table, th, td").evaluate_all(
        """all => all.filter(each => each.scrollWidth > each.clientWidth + 1
            || each.getBoundingClientRect().right > each.closest('.card').getBoundingClientRect().right)
        .map(each => each.textContent.slice(0, 60))"""
    )
