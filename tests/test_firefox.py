"""The main tasks of test_page_tasks.py again, in Firefox. Playwright cannot drive a stock Firefox."""

import time

import pytest

from tests import parts
from tests.capture.runs import free_port
from tests.pages import page_of  # noqa: F401

pytestmark = pytest.mark.slow
# ruff: noqa: F811

# With no name lookups and no proxy, it reaches nothing.
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}
DOWN, CONTROL = "\ue015", "\ue009"


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path):
        self.driver.navigate(path.as_uri())

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def wait_until(self, expression):
        deadline = time.monotonic() + 60
        while not self.value(expression):
            assert time.monotonic() < deadline, expression
            time.sleep(0.05)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    marionette = pytest.importorskip("marionette_driver.marionette")
    home = tmp_path_factory.mktemp("firefox")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))  # it writes there, and will not start in another user's
        driver = marionette.Marionette(
            app="fxdesktop",
            bin=parts.firefox(),
            port=free_port(),
            headless=True,
            prefs=OFFLINE,
            gecko_log=str(home / "log"),
        )
    try:
        driver.start_session()
        driver.timeout.implicit = 30
        driver.set_window_rect(width=1200, height=900)
        yield Firefox(driver)
    finally:
        driver.cleanup()


def test_an_example_its_caption_and_the_way_back(firefox, page_of):
    firefox.open(page_of("sample"))
    firefox.find(".finding [data-show]").click()
    assert firefox.find("#caption").text.startswith("In the frame: Finding 1")
    colours = (
        "new Set(document.getElementById('timeline').getContext('2d').getImageData(0, 0, 900, 90).data).size"
    )
    assert firefox.value(colours) > 10 and firefox.value("scrollY") > 500
    firefox.driver.go_back()
    firefox.wait_until("scrollY < 100 && !!document.querySelector('.finding')")


def test_the_workers_flame_graph_and_its_keys(firefox, page_of):
    firefox.open(page_of("producer"))
    firefox.find(".finding [data-flame]").click()
    assert "decode" in firefox.find("#flame").text
    firefox.driver.get_active_element().send_keys(DOWN)
    assert firefox.value("document.activeElement.offsetTop") == 22


def test_the_whole_run_is_drawn(firefox, page_of):
    firefox.open(page_of("run"))
    start = firefox.value("document.querySelector('#course path.part-checkpoint').getBBox().x")
    assert start / 928 == pytest.approx(10 / 45, abs=0.02)


def test_the_late_rank_opens(firefox, page_of):
    firefox.open(page_of("job"))
    firefox.find(".finding a[href='#rank-2']").click()
    assert firefox.find("#rank-2 .fix").is_displayed()
    assert firefox.find(".late .lower").rect["width"] < firefox.find(".lower").rect["width"] / 5


def test_code_can_be_copied(firefox, page_of):
    firefox.open(page_of("corpus/torch/resnet50_workers0.json.gz"))
    firefox.find("#try .copy").click()
    firefox.find("#flame-search").send_keys(CONTROL + "v")
    assert firefox.find("#flame-search").get_property("value") == "whyidle try -- YOUR COMMAND"


def test_all_traces_keeps_the_filter(firefox, page_of):
    firefox.open(page_of("batch"))
    firefox.find("input[type=search]").send_keys("rank1")
    firefox.find("#traces tr:not([hidden]) td a").click()
    firefox.find("nav a").click()
    assert firefox.find(".matching").text.startswith("1 of 6 rows match")
