"""The batch index, as a new user works through it."""

import csv
import shutil

import pytest

from tests import parts
from tests.browser import browser, cut_by_print, visit  # noqa: F401
from tests.simulator import MS, US, Simulator

pytestmark = pytest.mark.slow
# ruff: noqa: F811


def save(path, work):
    sim = Simulator()
    for _ in range(6):
        with sim.step():
            work(sim)
            sim.synchronize()
    sim.save(path)


def starved(sim):
    with sim.loader():
        sim.work(4 * MS)
    sim.op("aten::mm", 4 * MS)


def copying(sim):
    sim.to_device(400_000_000, pinned=True)
    sim.op("aten::mm", 500 * US)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    (folder / "in").mkdir()
    save(folder / "in/a_healthy.json", lambda sim: sim.op("aten::mm", 20 * MS))
    save(folder / "in/b_starved.json", starved)
    save(folder / "in/c_copying.json", copying)
    shutil.copy(parts.shared("awkward") / "truncated.json", folder / "in/d_cut.json")
    (folder / "in/e_broken.json").write_text('{"traceEvents": 5')
    done = parts.whyidle("batch", folder / "in", "-o", folder / "out", "--jobs", 1)
    assert "1  Incomplete file" in done.stdout
    assert done.stderr == ""  # no progress in a log
    return folder / "out"


def names(page):
    return "".join(text[0] for text in page.locator("#traces tbody tr:visible td.name").all_inner_texts())


def test_it_opens_on_the_runs_that_waste_most_and_copying_is_waste(output, visit):
    page = visit(output / "index.html")
    assert names(page) == "cbade"
    assert float(page.get_attribute("#traces td.n", "data-v")) > 90


def test_a_truncated_trace_is_flagged_and_promises_no_gain(output, visit):
    text = visit(output / "index.html").locator("#traces tr", has_text="d_cut").inner_text()
    assert "The file is incomplete" in text and "%" not in text
    with (output / "summary.csv").open(encoding="utf-8") as file:
        [row] = [row for row in csv.DictReader(file) if "d_cut" in row["path"]]
    assert (row["saving_ns"], row["share"], row["wasted_percent"]) == ("", "", "")


def test_counts_and_the_filter_narrow_it(output, visit):
    page = visit(output / "index.html")
    for count, left in (("Waiting for data", "b"), ("Failed", "e"), ("Failed", "cbade")):
        page.click(f".tally button:has-text('{count}')")
        assert names(page) == left
    page.fill("input", "healthy")
    assert names(page) == "a"


def test_back_keeps_the_order_and_the_filter_and_a_report_links_to_the_index(output, visit):
    page = visit(output / "index.html")
    for _ in range(2):
        page.click("#traces th:has-text('Trace')")
    page.fill("input", "simulated")
    before = names(page)
    assert before.endswith("cba")
    page.click("text=b_starved")
    page.go_back()
    assert (names(page), page.input_value("input")) == (before, "simulated")
    page.click("text=b_starved")
    page.click("text=All traces")
    page.wait_for_url((output / "index.html").resolve().as_uri())


def test_it_fits_a_phone_and_a_sheet_of_paper(output, visit):
    page = visit(output / "index.html", viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    wasted = page.locator("#traces td.n").first.bounding_box()
    assert wasted["x"] + wasted["width"] <= 390
    assert cut_by_print(page) == []
