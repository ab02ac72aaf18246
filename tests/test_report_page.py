"""What a new user must be able to do on the report's page, on real traces where the fault showed."""

import functools
import re

import pytest

from tests import parts
from tests.browser import browser, cut_by_print, visit  # noqa: F401
from tests.simulator import MS, US, Simulator
from whyidle.analyze import Trace
from whyidle.analyze.details import costs
from whyidle.reports import html
from whyidle.reports import page as pages

pytestmark = pytest.mark.slow
# ruff: noqa: F811

LAPTOP, PHONE = {"width": 1366, "height": 657}, {"width": 390, "height": 800}
SAMPLE = parts.SAMPLES / "simulated_input_bound.json.gz"


def short(source):
    return getattr(source, "name", source)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The page and the report of a path, or of a corpus trace by its name."""

    @functools.cache
    def write(source):
        if isinstance(source, str):
            source = parts.shared("corpus") / "torch" / f"{source}.json.gz"
        path = tmp_path_factory.mktemp("page") / "report.html"
        with Trace(source) as trace:
            path.write_text(html.render(trace), encoding="utf-8")
            return path, trace.report

    return write


def shown(page):
    """The start and the end of the timeline's view, in ns from the trace's start."""
    units = {"ns": 1, "µs": US, "ms": MS, "s": 1000 * MS}
    times = re.findall(r"([\d.]+) (\S?s)\b", page.inner_text("#view"))
    length, start = (float(number) * units[unit] for number, unit in times)
    return start, start + 1.01 * length


def column(page, table, heading):
    number = page.locator(f"{table} th").all_inner_texts().index(heading) + 1
    return page.locator(f"{table} tbody tr:visible td:nth-child({number})")


@pytest.mark.parametrize(
    "source",
    [SAMPLE, parts.SAMPLES / "nan_checks", "resnet50_workers0", "bert_h100", "queued_but_idle_a100"],
    ids=short,
)
@pytest.mark.thorough(after=1)
def test_the_first_screen_holds_the_cause_the_place_the_fix_and_the_gain(source, written, visit):
    page = visit(written(source)[0], viewport=LAPTOP)
    for selector in ("h1", ".finding .where", ".finding .fix", ".finding aside strong"):
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] <= LAPTOP["height"], selector


def test_the_place_is_the_users_line(written, visit):
    where = visit(written("resnet50_workers0")[0]).locator(".where").first.inner_text()
    assert where == "resnet50_profiler_api.py, line 42 > the loop over the DataLoader"


def test_each_longest_gap_is_one_click_away_even_outside_the_main_excerpt(written, visit):
    path, report = written("resnet50_workers0")
    page = visit(path)
    buttons = page.locator("#longest-gaps button")
    assert buttons.first.inner_text() == page.inner_text("#gaps .figures div:last-child dd")
    assert "The detail is an excerpt" in page.inner_text("#timeline-limits")
    starts = column(page, "#longest-gaps", "Into the trace").evaluate_all("all => all.map(c => +c.dataset.v)")
    assert len(starts) == 5
    for button, start in zip(buttons.all(), starts, strict=True):
        button.click()
        first, last = shown(page)
        assert first - MS <= start and start + 50 * MS <= last < first + report.window.step_ns
        box = page.locator("#timeline").bounding_box()
        assert 0 <= box["y"] < 300
        page.hover("#timeline", position={"x": box["width"] / 2, "y": 58})
        assert page.inner_text("#tooltip").startswith("Idle: Data loading")


@pytest.mark.parametrize("source", [SAMPLE, "resnet50_workers0", "ddp_v100"], ids=short)
@pytest.mark.thorough(after=1)
def test_each_finding_links_to_an_example_or_to_its_figures(source, written, visit):
    path, report = written(source)
    page = visit(path)
    assert report.findings[0].example
    for finding, card in zip(report.findings, page.locator(".finding").all(), strict=True):
        if finding.example is None:
            assert page.locator(card.locator("dd a").get_attribute("href")).count() == 1
            continue
        card.locator("[data-show]").click()
        first, last = shown(page)
        assert first <= finding.example.start_ns + finding.example.duration_ns / 2 <= last
        assert last - first < 2 * report.window.step_ns


def test_the_overview_has_an_axis(written, visit):
    page = visit(written(SAMPLE)[0])
    labels = page.evaluate(
        """() => {
            const labels = [];
            CanvasRenderingContext2D.prototype.fillText = function (text) {
                if (this.canvas.id === 'overview') labels.push(text);
            };
            dispatchEvent(new Event('resize'));
            return labels;
        }"""
    )
    assert len(labels) >= 3 and all(re.fullmatch(r"0|\d+ ms", label) for label in labels)


def test_the_flame_graph_shows_the_users_frames_searches_and_goes_back(written, visit):
    page = visit(written("owlv2_h100")[0])
    assert page.locator("#flame .frame-user").count() >= 7
    page.fill("#flame-search", "ZOOM_SHIFT")
    assert all(
        "zoom_shift" in each.get_attribute("aria-label") for each in page.locator("#flame .found").all()
    )
    assert 70 <= int(re.search(r"(\d+)%", page.inner_text("#flame-found"))[1]) <= 90
    page.fill("#flame-search", "no such name")
    assert page.inner_text("#flame-found") == "No box has that name."

    frame = page.locator("#flame button", has_text="zoom_shift").first
    before = frame.bounding_box()["width"]
    frame.click()
    assert frame.bounding_box()["width"] > before
    page.click("#flame-back")
    assert frame.bounding_box()["width"] == before


def test_tables_filter_name_the_caller_and_total_the_modules_by_type(written, visit):
    path, report = written("qwen_h100")
    page = visit(path)
    page.fill("#ops input", "ADDMM")
    assert column(page, "#ops", "Name").all_inner_texts() == ["aten::addmm"]
    assert column(page, "#ops", "Called from").inner_text() == "Linear"

    page.click("#module_types summary")
    page.fill("#module_types input", "Qwen2MLP Decoder")
    each = [module.device_ns for module in report.modules if "Qwen2MLP_" in module.name]
    assert column(page, "#module_types", "Calls").inner_text() == str(len(each)) == "24"
    assert column(page, "#module_types", "GPU work").get_attribute("data-v") == str(sum(each))

    page.click("#functions summary")
    assert "threading.py" not in column(page, "#functions", "Name").first.inner_text()
    page.click("#functions th:has-text('Waiting')")
    assert "threading.py" in column(page, "#functions", "Name").first.inner_text()


def test_sorting_a_shortened_table_gives_a_true_ranking(tmp_path, written, visit):
    """The ops that take least CPU time launch most GPU work."""
    sim, ops = Simulator(), 2 * costs.WHOLE_UP_TO
    with sim.step():
        for n in range(ops):
            sim.op(f"op::{n}", (ops - n) * US, host=(10 + n) * US)
    sim.save(tmp_path / "trace.json")
    page = visit(written(tmp_path / "trace.json")[0])
    top = costs.TOP_OF_EACH_COLUMN
    assert column(page, "#ops", "Name").all_inner_texts() == [f"op::{ops - 1 - n}" for n in range(top)]
    for _ in range(2):  # it cannot be turned round, as it lacks the lowest rows
        page.click("#ops th:has-text('GPU work')")
        assert column(page, "#ops", "Name").all_inner_texts() == [f"op::{n}" for n in range(top)]


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("qwen_h100", "not a problem"),
        ("queued_but_idle_a100", "a problem"),
        ("mlp_eager_rtx5080", "a symptom"),
    ],
)
@pytest.mark.thorough(after=1)
def test_the_latency_card_says_whether_it_is_a_problem(source, answer, written, visit):
    assert visit(written(source)[0]).inner_text("#latency-answer").startswith(f"This latency is {answer}")


def test_what_if_leaves_out_what_does_not_apply_and_all_if_the_replay_is_off(written, visit):
    rows = visit(written("qwen_h100")[0]).locator("#what-if td > strong:first-child").all_inner_texts()
    assert "GPU twice as fast" in rows and "Data always ready" not in rows
    page = visit(written("queued_but_idle_a100")[0])
    assert page.locator("#what-if table").count() == 0
    assert "cannot explain" in page.inner_text("#what-if")


def test_a_truncated_trace_promises_no_gain(written, visit):
    page = visit(written(parts.shared("awkward") / "truncated.json")[0])
    assert "The file is incomplete" in page.inner_text("#verdict")
    assert "Could save" not in page.inner_text("main")
    assert page.locator("#what-if table").count() == 0


def test_a_finger_sees_what_the_mouse_sees(written, visit):
    path, report = written("qwen_h100")
    page = visit(path, viewport=PHONE, has_touch=True)
    assert page.locator("[title]").count() == 0
    page.locator("#kernels td.explained").first.tap()
    assert page.inner_text("#tooltip") in [pages.brief(kernel.name, 400) for kernel in report.kernels]
    page.locator("#flame .frame-user").first.tap()
    assert "of all idle time" in page.inner_text("#tooltip") and page.is_visible("#tooltip")
    page.tap("#timeline", position={"x": 250, "y": 48})
    assert page.is_visible("#tooltip") and "of all idle time" not in page.inner_text("#tooltip")


def test_the_keyboard_sees_what_the_mouse_sees(written, visit):
    page = visit(written(SAMPLE)[0])
    page.focus("#parts .bar")
    assert "Data loading: " in page.inner_text("#tooltip")
    page.focus("#flame .frame-user")
    assert "of all idle time" in page.inner_text("#tooltip")
    page.focus("#timeline")
    seen = []
    for key in ["ArrowDown", *"n" * 40]:
        page.keyboard.press(key)
        seen.append(page.inner_text("#tooltip"))
    assert any(text.startswith("Idle: Data loading") for text in seen)
    assert any("after its launch" in text for text in seen)
    page.keyboard.press("Escape")
    assert not page.is_visible("#tooltip")


def test_on_a_phone_names_stay_beside_their_figures(written, visit):
    page = visit(written("qwen_h100")[0], viewport=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    for table, heading in (("#ops", "GPU idle"), ("#kernels", "Longest latency")):
        figure = column(page, table, heading).first
        figure.evaluate("cell => cell.scrollIntoView({inline: 'end'})")
        name, figure = column(page, table, "Name").first.bounding_box(), figure.bounding_box()
        assert 0 <= name["x"] < name["x"] + name["width"] <= figure["x"] <= PHONE["width"] - figure["width"]


@pytest.mark.parametrize("source", ["qwen_h100", "ddp_v100", parts.SAMPLES / "nan_checks"], ids=short)
@pytest.mark.thorough(after=1)
def test_print_cuts_no_column(source, written, visit):
    assert cut_by_print(visit(written(source)[0])) == []
