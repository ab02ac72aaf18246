"""The questions that a new user brings to the pages, each answered in Chromium."""

import io
import re

import pytest

from tests import parts
from tests.browser import browser, visit  # noqa: F401
from tests.chrome import call, event, kernel, write
from tests.pages import page_of  # noqa: F401
from tests.simulator import MS
from tests.test_findings import loop, model, own_code
from tests.test_jobs import job
from tests.test_misread import capture_with
from tests.test_report_page import PHONE, shown
from whyidle.analyze import Trace
from whyidle.reports import html

pytestmark = pytest.mark.slow
# ruff: noqa: F811

RESNET = "corpus/torch/resnet50_workers0.json.gz"


def extent(page, selector):
    """Where a drawing lies along its chart's axis, as shares of that."""
    box = page.locator(selector).first.evaluate("path => ({x: path.getBBox().x, wide: path.getBBox().width})")
    return box["x"] / 928, (box["x"] + box["wide"]) / 928


def rendered(trace_path, folder):
    with Trace(trace_path) as trace:
        (folder / "page.html").write_text(html.render(trace), encoding="utf-8")
    return folder / "page.html"


def test_when_did_it_happen(page_of, visit):
    page = visit(page_of("run"))
    assert extent(page, "#course path.part-checkpoint") == pytest.approx((10 / 45, 12 / 45), abs=0.02)
    assert extent(page, "#course path.part-validation") == pytest.approx((32 / 45, 35 / 45), abs=0.02)
    assert "Saving checkpoints" in page.inner_text("#course .legend")
    assert "at most 1.6 GB" in page.inner_text("#course") and page.locator("#course svg").count() == 2


@pytest.mark.thorough
def test_the_profiled_steps_of_a_real_run_are_marked(tmp_path, visit):
    program = "import torch, time\nm = torch.nn.Linear(4, 4)\no = torch.optim.SGD(m.parameters(), 0.1)\n"
    program += (
        "for _ in range(300):\n    m(torch.ones(4)).sum().backward()\n    o.step()\n    time.sleep(0.01)\n"
    )
    (tmp_path / "train.py").write_text(program)
    parts.whyidle("run", "-o", "capture", "--", parts.WHYIDLE[0], "train.py", cwd=tmp_path)
    page = visit(rendered(tmp_path / "capture", tmp_path))
    assert page.locator("#course svg text", has_text="▼").count() == 1


@pytest.mark.parametrize("has_totals", [True, False])
def test_the_peak_of_memory_and_its_op(tmp_path, visit, has_totals):
    events, total = [call(0, 5, 1), kernel(10, 400, 1)], 0
    for at, (op, change) in enumerate([("aten::empty", 2e9), ("aten::cat", 3e9), ("aten::mm", -4e9)]):
        total += int(change)
        args = {"Bytes": int(change), "Device Type": 1, "Device Id": 0}
        args |= {"Total Allocated": total + 10**9} if has_totals else {}
        events += [
            event("cpu_op", op, 100 * at + 10, 50),
            event("", "[memory]", 100 * at + 20, 0, **args) | {"ph": "i"},
        ]
    text = visit(rendered(write(tmp_path, events), tmp_path)).inner_text("#memory")
    assert re.search(rf"is {6 if has_totals else 5} GB, 120.µs into the trace, in aten::cat", text)
    assert ("leaves out" in text) != has_totals


def test_show_me_the_thread_that_holds_the_gil(page_of, visit):
    page = visit(page_of("measured/busy_thread"))
    function = re.search(r"runs (\w+)\(\)", page.inner_text(".finding"))[1]
    page.click(".finding [data-show]")
    start, end = shown(page)
    assert end - start > 4.5 * MS and f"the thread below it runs {function}()" in page.inner_text("#caption")
    drawn = """([from, to]) => DATA.excerpts.flatMap(each => layOut(each).rows).flatMap(row => row.blocks)
        .filter(block => block.start < to && block.end > from).map(block => block.name).join()"""
    assert function in page.evaluate(drawn, [start, end])
    page.click(".finding [data-flame]")
    assert function in page.inner_text("#flame")


def test_show_me_the_workers(page_of, visit):
    page = visit(page_of("producer"))
    assert "decode" not in page.inner_text("#flame")
    page.click(".finding [data-flame]")
    assert "decode (data.py)" in page.inner_text("#flame") and "another thread" in page.inner_text("#flame")


def test_show_me_the_start_up(page_of, visit):
    page = visit(page_of("corpus/nsys/mnist_loader_a100.sqlite"))
    page.locator(".finding", has_text="Start-up").locator("[data-show]").click()
    assert shown(page)[0] < page.evaluate("DATA.window[0]") / 2
    assert "The start-up, before the window" in page.inner_text("#caption")
    page.click("#zoom-all")
    assert not page.is_visible("#caption")


def test_why_one_share_here_and_another_there(page_of, visit):
    page = visit(page_of("sample"))
    here, above = re.findall(r"idle (\d+%)", page.inner_text("#as-recorded"))
    assert f"idle {above}" in page.inner_text("h1") and here in page.inner_text("#devices") and here != above
    steps = [
        float(value)
        for value in page.locator("#what-if td[data-v]").evaluate_all("all => all.map(td => td.dataset.v)")
    ]
    savings = [int(text[:-1]) for text in page.locator("#what-if td.n strong").all_inner_texts()]
    assert savings == [round(100 * (1 - step / steps[0])) for step in steps[1:] if step < steps[0]]


def test_the_profilers_work_is_not_among_the_longest_gaps(tmp_path, visit):
    sim = loop(
        model(),
        lambda sim: sim.item(),
        own_code(MS),
        model(),
        lambda sim: sim.item(),
        lambda sim: sim.profiler_flush(2 * MS),
    )
    text = visit(rendered(sim.save(tmp_path / "trace.json"), tmp_path)).inner_text("#longest-gaps tbody")
    assert text.count("Other CPU code") == 5


def late_and_waiting(page):
    """How much of its row each rank spends in collectives."""
    return [
        each.bounding_box()["width"] / each.locator("..").bounding_box()["width"]
        for each in page.locator(".lanes .lower").all()
    ]


def test_and_rank_2_on_the_jobs_page(page_of, visit):
    page = visit(page_of("job"))
    assert not page.is_visible("#rank-2 .fix")
    page.click(".finding >> text=Open rank 2")
    assert "tokenize" in page.inner_text("#rank-2") and page.locator("#rank-2 .fix").first.is_visible()
    assert late_and_waiting(page) == pytest.approx([0.66, 0.66, 0.06, 0.66], abs=0.04)
    assert page.inner_text(".rank.late > span") == "Rank 2, late"


@pytest.mark.thorough
def test_a_waiting_ranks_page_points_to_the_late_one(page_of, visit):
    page = visit(page_of("batch"))
    assert len(late_and_waiting(page)) == 4
    page.click("#traces >> text=rank0.json")
    page.click("#job-note >> text=Open rank 2")
    assert "rank 2 of 4" in page.inner_text(".top") and "Open rank" not in page.inner_text("#job-note")


@pytest.mark.thorough
def test_the_note_goes_when_its_job_has(tmp_path):
    job(tmp_path, late=[1], ranks=(0, 1), world_size=2)
    for files, notes in (
        (["rank0.json", "rank1.json"], 1),
        (["rank0.json", "rank1.json"], 1),
        (["rank0.json"], 0),
    ):
        parts.whyidle("batch", *files, "-o", "out", "--jobs", 1, cwd=tmp_path)
        assert (
            next(tmp_path.glob("out/reports/rank0*")).read_text(encoding="utf-8").count('id="job-note"')
            == notes
        )


def test_what_do_i_change_in_b(tmp_path, visit):
    capture_with(tmp_path / "a", loop(model()))
    capture_with(
        tmp_path / "b", loop(lambda sim: sim.op("aten::conv2d", MS)), **{"env.CUDA_LAUNCH_BLOCKING": "1"}
    )
    parts.whyidle("compare", "a", "b", "-o", "page.html", cwd=tmp_path)
    page = visit(tmp_path / "page.html")
    assert "Cannot tell" in page.inner_text("h1") and "Remove CUDA_LAUNCH_BLOCKING" in page.inner_text(
        "#notes"
    )


@pytest.mark.thorough
def test_which_run_wastes_most(tmp_path, visit):
    names = ["measured/shared_gpu", "measured/harmless_item", "corpus/nsys/nvtx_only.sqlite"]
    parts.whyidle("batch", *map(parts.shared, names), "-o", tmp_path, "--jobs", 1)
    rows = visit(tmp_path / "index.html").locator("#traces tbody tr").all_inner_texts()
    assert re.search(r"shared_gpu.*\s(4[5-9]|5\d)%\s+47%", rows[0], re.DOTALL) and "100%" not in rows[2]


@pytest.mark.parametrize(("name", "link"), [("sample", "[data-show]"), ("producer", "[data-flame]")])
def test_back_returns_to_the_finding(page_of, visit, name, link):
    page = visit(page_of(name))
    page.click(f".finding {link}")
    page.wait_for_function("() => scrollY > 500")
    page.go_back()
    page.wait_for_function("() => scrollY < 100 && document.querySelector('.finding')")


def test_all_traces_keeps_the_sort_and_the_filter(page_of, visit):
    page = visit(page_of("batch"))
    page.fill("input[type=search]", "rank")
    for _ in range(2):
        page.click("#traces th >> text=Trace")
    before = page.inner_text("#traces tbody")
    page.click("#traces >> text=rank1.json")
    page.click("text=All traces")
    assert page.inner_text("#traces tbody") == before and before.startswith("rank3")


def test_code_can_be_copied(page_of, visit):
    page = visit(page_of(RESNET))
    page.click(".finding .copy")
    page.click("#flame-search")
    page.keyboard.press("ControlOrMeta+V")
    assert page.input_value("#flame-search") == "DataLoader(..., num_workers=8)"


@pytest.mark.parametrize("name", ["run", "job", RESNET])
def test_on_a_phone_each_heading_is_over_its_column(page_of, visit, name):
    lefts = """tables => tables.map(table => [table.tHead.rows[0], table.tBodies[0].rows[0]].map(row =>
        [...row.cells].filter(cell => cell.offsetWidth)
            .map(cell => Math.round(cell.getBoundingClientRect().left))))"""
    page = visit(page_of(name), viewport=PHONE)
    tables = page.locator(
        "table:has(thead):visible:not(:has([colspan]), #what-if table, #arithmetic table)"
    ).evaluate_all(lefts)
    assert len(tables) > 3 and all(headings == cells for headings, cells in tables)


def test_on_a_phone_verdicts_and_failures_are_whole(page_of, visit):
    page = visit(page_of("batch"), viewport=PHONE)
    for table, text in (("#traces", "Failed:"), ("#traces", "Held up by"), (".job", "Held up by")):
        box = page.locator(f"{table} td", has_text=text).first.bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"] - 24  # the card's edge


def printed(page):
    pypdf = pytest.importorskip("pypdf")
    return [" ".join(sheet.extract_text().split()) for sheet in pypdf.PdfReader(io.BytesIO(page.pdf())).pages]


def test_in_print_tables_keep_their_headings_and_closed_sections_their_rows(tmp_path, visit):
    events = [event("cpu_op", f"aten::op{number}", 10 * number, 5) for number in range(200)]
    events += [event("user_annotation", "in_a_closed_table", 0, 6)]
    page = visit(rendered(write(tmp_path, events), tmp_path))
    sheets = [text for text in printed(page) if re.search(r"aten::op\d+ 5.µs", text.replace("μ", "µ"))]
    assert len(sheets) > 2 and all("Total CPU" in text for text in sheets)
    assert "in_a_closed_table 1" in " ".join(printed(page))
    assert page.get_attribute("#ranges", "open") is None


def test_in_print_a_filtered_list_says_so(page_of, visit):
    page = visit(page_of("batch"))
    page.fill("input[type=search]", "healthy")
    assert "1 of 6 rows match “healthy”" in printed(page)[0]


def test_the_flame_graph_is_one_stop_for_tab_and_has_arrow_keys(page_of, visit):
    page = visit(page_of("sample"))
    focused = "() => [document.activeElement.parentElement.id, document.activeElement.offsetTop]"
    page.focus("#flame-search")
    page.keyboard.press("Tab")
    assert page.evaluate(focused) == ["flame", 0] and page.locator("#flame button").count() > 20
    for key, top in (("ArrowDown", 22), ("ArrowDown", 44), ("ArrowUp", 22)):
        page.keyboard.press(key)
        assert page.evaluate(focused) == ["flame", top]
    page.keyboard.press("Tab")
    assert page.evaluate(focused)[0] != "flame"


def test_the_other_callers_can_be_opened(tmp_path, visit):
    events = []
    for at, name in enumerate(["first", "second", "third"]):
        events += [event("python_function", f"train.py(1): {name}", 100 * at, 90)]
        events += [event("cpu_op", "aten::mm", 100 * at + 1, 80 - at)]
    page = visit(rendered(write(tmp_path, events), tmp_path))
    assert "second" not in page.inner_text("#ops")
    page.click("#ops >> text=and 2 more")
    assert re.findall("first|second|third", page.inner_text("#ops")) == ["first", "second", "third"]
