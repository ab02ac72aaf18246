"""Ways through the pages on which a reader could be misled or get stuck, each gone in Chromium."""

import sys

import pytest

from tests import parts, runs
from tests.browser import browser, visit  # noqa: F401
from tests.capture.runs import run
from tests.simulator import MS
from tests.test_batch_page import save, starved
from tests.test_findings import load, loop, model
from tests.test_gpu_work import ADD, HALF_GEMM, SOFTMAX, busy
from tests.test_misread import product
from tests.test_page_tasks import rendered
from tests.test_report_page import PHONE
from whyidle.analyze import Trace, analyze
from whyidle.analyze.diagnosis import names, notebook

pytestmark = pytest.mark.slow
# ruff: noqa: F811


def is_in_view(element):
    return element.evaluate(
        """each => { const box = each.getBoundingClientRect();
        return each.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)) }"""
    )


def test_the_example_of_attention_has_its_softmax(tmp_path):
    work = [("aten::bmm", HALF_GEMM, 900), ("aten::div", ADD, 300), ("aten::_softmax", SOFTMAX, 300)]
    with Trace(
        busy(
            tmp_path, *work, ("aten::bmm", HALF_GEMM, 200), ("aten::mm", HALF_GEMM, 9), ("aten::add", ADD, 9)
        )
    ) as trace:
        example = trace.report.findings[0].example
        within = "SELECT name FROM activities WHERE start_ns >= ? AND end_ns <= ? ORDER BY start_ns"
        shown = trace.sql(within, [example.start_ns, example.start_ns + example.duration_ns])
    assert shown.name.tolist() == [HALF_GEMM, ADD, SOFTMAX, HALF_GEMM]


def test_growing_steps_lead_to_the_chart_and_a_pause_has_one_colour(tmp_path, visit):
    program = runs.Program()
    for at in range(10):
        program.steps(60, 20 + 4 * at)
        program.spend(900, runs.SAVE)
    program.steps(5, 60)
    page = visit(
        rendered(program.write_capture(tmp_path / "run", loop(load(15 * MS), model()), 20), tmp_path)
    )
    growing = page.locator(".finding", has_text="slower and slower")
    assert growing.locator("[data-show]").count() == 0 and growing.locator("a[href='#run']").count() == 1
    for place in ("#parts .bar.large", "#parts table", "#course svg", "#run table"):
        assert page.locator(f"{place} .part-checkpoint").count(), place


def test_a_worker_has_no_example_in_a_timeline_that_lacks_it(tmp_path):
    program = parts.ROOT / "tests/capture/programs/faults/producer_thread.py"
    run(tmp_path, "--", sys.executable, program, env={"CUDA_VISIBLE_DEVICES": ""})
    report = analyze(tmp_path)
    assert report._pictures.elsewhere and not any(
        report.findings[at].example for at in report._pictures.elsewhere
    )


def test_a_phone_shows_the_figures_of_each_product_and_that_a_chart_goes_on(tmp_path, visit):
    trace = busy(
        tmp_path,
        ("aten::_scaled_dot_product_efficient_attention", ADD, 9),
        ("aten::mm", HALF_GEMM, 500, product()),
    )
    page = visit(rendered(trace, tmp_path), viewport=PHONE)
    page.locator("#arithmetic table").scroll_into_view_if_needed()
    figures = page.locator("#arithmetic td.n").all()
    lefts = [
        [round(cell.bounding_box()["x"]) for cell in cells]
        for cells in (figures, page.locator("#arithmetic th.n").all())
    ]
    assert lefts[0] == lefts[1]
    assert len(figures) == 4 and all(map(is_in_view, figures))
    assert "Scroll sideways" in page.locator("#steps .wide").evaluate(
        "each => getComputedStyle(each, '::before').content"
    )


def test_an_example_lands_on_its_explanation_and_back_returns_the_keys(tmp_path, visit):
    page = visit(rendered(parts.SAMPLES / "nan_checks", tmp_path))
    page.locator(".finding [data-show]").first.click()
    assert is_in_view(page.locator("#as-recorded")) and is_in_view(page.locator("#caption"))
    page.go_back()
    page.wait_for_function("() => document.activeElement.matches('.finding [data-show]')")

    page.fill("#flame-search", "check")
    assert "100%" not in page.inner_text("#flame-found") and "boxes hold" in page.inner_text("#flame-found")
    page.fill("#flame-search", "nan_checks.py")
    assert "100%" in page.inner_text("#flame-found")


def test_an_address_opens_its_rank(tmp_path, visit):
    page = visit(rendered(parts.shared("corpus/torch/ranks"), tmp_path))
    page.evaluate("() => { location.hash = '#rank-1' }")
    page.wait_for_selector("#rank-1[open]")
    page.reload()
    assert page.locator("#rank-1[open]").count() == 1 and page.locator("#rank-0[open]").count() == 0


def test_the_index_forgets_a_filter_that_fits_nothing_and_shows_a_shared_gpu(tmp_path, visit):
    (tmp_path / "broken.json").write_text('{"traceEvents": 5')
    shared = parts.shared("measured/shared_gpu")
    parts.whyidle("batch", tmp_path / "broken.json", shared, "-o", tmp_path / "out")
    page = visit(tmp_path / "out/index.html")
    page.click("button[data-tag=failed]")
    save(tmp_path / "broken.json", starved)
    parts.whyidle("batch", tmp_path / "broken.json", shared, "-o", tmp_path / "out")
    page.reload()
    assert page.locator("#traces tbody tr:visible").count() == 2
    width = page.locator("#traces .part-other_process").evaluate("each => parseFloat(each.style.width)")
    assert 40 < width < 55


def test_a_headline_has_no_raw_name_and_a_notebook_no_command():
    assert names.for_a_headline("<built-in function sleep>") == "sleep()"
    assert names.for_a_headline("data.py(3): load") == "load() at data.py:3"
    for name in ("field/diffusion", "corpus/torch/bert_h100.json.gz", "corpus/nsys/lm_nvtx_rtx30.sqlite"):
        report = analyze(parts.shared(name))
        answer = [report.verdict, report.findings, report.caveats]
        assert "`whyidle " in repr(answer)
        said = repr(notebook.without_commands(answer))
        assert not any(words in said for words in ("whyidle run", "whyidle try", "can_be_tried=True"))
