"""The report in real Chromium. `visit` also fails a test on any console error or request."""

import json
import re

import pytest

from tests import chrome, parts
from tests.browser import browser, visit  # noqa: F401
from tests.simulator import MS, US, Simulator
from whyidle.analyze import Trace
from whyidle.reports import html

pytestmark = pytest.mark.slow
# ruff: noqa: F811

SAMPLE = parts.SAMPLES / "simulated_input_bound.json.gz"
LIMIT = 5_000_000


def write(source, folder, **window):
    with Trace(source, **window) as trace:
        (folder / "report.html").write_text(html.render(trace), encoding="utf-8")
        return folder / "report.html", trace.report


def simulated(sim, folder):
    sim.save(folder / "trace.json")
    return write(folder / "trace.json", folder)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write(SAMPLE, tmp_path_factory.mktemp("sample"))


def picture(page):
    return page.evaluate("document.getElementById('timeline').toDataURL()")


def view_ms(page):
    """The length and the start of the stretch that the timeline shows."""
    return [float(number) for number in re.findall(r"([\d.]+) [mn]s", page.inner_text("#view"))]


def test_the_verdict_comes_first_and_every_section_is_there(sample, visit):
    path, report = sample
    page = visit(path)
    assert page.inner_text("h1") == report.verdict.headline
    assert page.locator("h1").bounding_box()["y"] < 250
    assert page.inner_text("main > .banner").startswith("SIMULATED")
    assert page.locator(".finding").count() == len(report.findings)
    assert all(row.assumes in page.inner_text("#what-if") for row in report.what_if if row.share > 0.01)
    assert page.locator("svg.chart").count() == 4
    assert "Simulated GPU" in page.inner_text("#machine")
    assert page.locator("#cannot-tell li").count() == len(report.cannot_tell)


def test_a_charts_labels_stand_by_their_values(sample, visit):
    chart = visit(sample[0]).locator("#steps .chart")
    zero, twenty, first, title = (
        chart.get_by_text(text, exact=True).bounding_box() for text in ("0", "20 ms", "1", "step")
    )
    bars = [path.bounding_box() for path in chart.locator("path").all()]
    floor, top = max(bar["y"] + bar["height"] for bar in bars), min(bar["y"] for bar in bars)
    longest = max(step.duration_ns for step in sample[1].steps)
    assert zero["y"] + zero["height"] / 2 == pytest.approx(floor, abs=2)
    assert (zero["y"] - twenty["y"]) / (floor - top) == pytest.approx(20 * MS / longest, rel=0.02)
    assert floor < first["y"] < title["y"]


def test_the_step_charts_legend_has_the_recorded_parts(tmp_path, visit):
    flushes = [chrome.event("overhead", "Buffer Flush", 100 * i + 33, 15) for i in range(6)]
    marks = [chrome.event("user_annotation", f"ProfilerStep#{i}", 200 * i, 200) for i in range(3)]
    trace = chrome.write(tmp_path, chrome.loop(12) + flushes + marks)
    path, report = write(trace, tmp_path, step_time_ns=100 * US)
    assert report.steps[0].parts["profiler"] and not report.unprofiled.causes.get("profiler")
    assert visit(path).locator("#steps .legend .part-profiler").count() == 1


def test_the_timeline_zooms_pans_and_explains_a_gap(sample, visit):
    page = visit(sample[0])
    page.click("#zoom-all")
    whole, drawn = view_ms(page)[0], picture(page)
    page.click("#zoom-in")
    assert view_ms(page)[0] == pytest.approx(whole / 2, rel=0.01)
    assert picture(page) != drawn

    page.hover("#timeline", position={"x": 600, "y": 58})
    box, (length, start) = page.locator("#timeline").bounding_box(), view_ms(page)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 58)
    page.mouse.up()
    assert view_ms(page)[0] == length
    assert view_ms(page)[1] > start
    page.dblclick("#timeline")
    assert view_ms(page)[0] == pytest.approx(length / 4, rel=0.01)

    page.click("#zoom-step")
    page.hover("#timeline", position={"x": 200, "y": 58})
    assert page.inner_text("#tooltip").startswith("Idle: Data loading")
    page.hover("#timeline", position={"x": box["width"] - 60, "y": 58})
    assert "after its launch" in page.inner_text("#tooltip")


def test_a_table_sorts_by_value_and_by_name(sample, visit):
    path, report = sample
    page = visit(path)
    page.click("#ops th:has-text('GPU work')")
    values = "cells => cells.map(cell => Number(cell.dataset.v))"
    in_order = sorted(op.device_ns for op in report.ops)
    assert page.locator("#ops td:nth-child(7)").evaluate_all(values) == in_order[::-1]
    page.click("#ops th:has-text('GPU work')")
    assert page.locator("#ops td:nth-child(7)").evaluate_all(values) == in_order
    page.click("#ops th:has-text('Name')")
    assert page.inner_text("#ops td").lower() == min(op.name.lower() for op in report.ops)


def test_a_click_enlarges_a_frame(sample, visit):
    page = visit(sample[0])
    frame = page.locator("#flame button", has_text="augment")
    whole = page.locator("#flame").bounding_box()["width"]
    assert frame.bounding_box()["width"] < whole / 2
    frame.click()
    assert frame.bounding_box()["width"] == pytest.approx(whole, abs=1)


def test_page_charts_and_timeline_follow_the_colour_scheme(sample, visit):
    def brightness(page, selector, property):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{property}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    light, dark = (visit(sample[0], color_scheme=scheme) for scheme in ("light", "dark"))
    assert brightness(light, ".card", "backgroundColor") > brightness(light, ".chart text", "fill") + 100
    assert brightness(dark, ".card", "backgroundColor") < brightness(dark, ".chart text", "fill") - 100
    assert picture(light) != picture(dark)


def test_a_phone_needs_no_sideways_scrolling(sample, visit):
    page = visit(sample[0], viewport={"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_markup_in_names_shows_as_text(tmp_path, visit):
    path, report = write(parts.shared("awkward") / "markup_in_names.json", tmp_path)
    name = next(op.name for op in report.ops if "<img" in op.name)
    page = visit(path)
    assert name in page.locator("#tables td.name").all_text_contents()
    page.locator("#flame button", has_text="<img").first.hover()
    assert name in page.inner_text("#tooltip")
    assert page.locator("img").count() == 0


def test_the_policy_forbids_requests_and_other_scripts(sample, visit):
    policy = visit(sample[0]).get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none';")
    assert re.search(r"script-src 'sha256-[^' ]+'$", policy)


def test_with_no_gpu_there_are_no_gpu_sections(tmp_path, visit):
    sim = Simulator()
    for _ in range(4):
        with sim.step(), sim.loader():
            sim.work(5 * MS)
    page = visit(simulated(sim, tmp_path)[0])
    assert "Data loading" in page.inner_text("#parts")
    assert page.locator("#launches, #devices, #kernels").count() == 0
    assert "CUDA graphs" not in page.inner_text("#what-if")
    assert page.locator("#timeline").is_visible()


def test_a_trace_of_one_instant_has_a_page(tmp_path, visit):
    event = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 5, "dur": 0}
    (tmp_path / "trace.json").write_text(json.dumps([event]))
    assert "nothing to draw" in visit(write(tmp_path / "trace.json", tmp_path)[0]).inner_text("main")


@pytest.mark.thorough
def test_many_steps_long_names_and_deep_stacks_stay_small_and_say_what_was_cut(tmp_path, visit):
    sim, filler = Simulator(), "<&'\x01" * 50
    with sim.frame(*(f"deep{n}.py(1): f{filler}" for n in range(70))):
        for step in range(2600):
            with sim.step(), sim.frame(*(f"{n}_{step}.py(1): {filler}" for n in range(5))):
                sim.work(50 * MS if step == 2000 else 100 * US)
                for n in range(2):
                    sim.op(f"op::{step}_{n}{filler}", 5 * US, kernel=f"k{step}_{n}{filler}")
    path, _ = simulated(sim, tmp_path)
    assert path.stat().st_size < LIMIT
    page = visit(path)
    assert "The detail is an excerpt" in page.inner_text("#timeline-limits")
    assert "Each bar is the mean of 22 steps" in page.inner_text("#steps")
    assert "Step 2,001" in page.inner_text("#outliers")
    assert "of 5,200" in page.inner_text("#kernels")
    assert "very small or very deep calls" in page.inner_text("#flame-section")


@pytest.mark.parametrize("window", [{}, {"start_ns": 45 * MS, "end_ns": 130 * MS}])
def test_the_details_agree_with_the_report(window):
    with Trace(SAMPLE, **window) as trace:
        more, report = trace._details(), trace.report
    [device] = report.devices
    assert sum(each.idle_ns for each in more.gaps) == device.idle_ns
    assert sum(each.behind_work + each.others for each in more.latencies) == report.latency.kernels
    assert sum(frame.end_ns - frame.start_ns for frame in more.flame.rows[0]) == device.idle_ns
    for cause, ns in device.causes.items():
        assert sum(causes.get(cause, 0) for causes in more.idle_by_slice) == ns
    assert max(most for _, most in more.queue_depth) == report.latency.queue_depth_max
    assert min(most for _, most in more.queue_depth) == 0


def test_backward_ops_lie_under_their_forward_code(tmp_path):
    sim = Simulator()
    with sim.step():
        with sim.module("Head_0"):
            sim.op("aten::mm", 2 * US, grad=("MmBackward0", [("aten::mm", 2 * US)]))
        sim.backward()
    sim.save(tmp_path / "trace.json")
    with Trace(tmp_path / "trace.json") as trace:
        frames = [frame for row in trace._details().flame.rows for frame in row]
    backward = next(frame for frame in frames if "MmBackward" in frame.name)
    above = frames[: frames.index(backward)]
    callers = [frame.name for frame in above if frame.start_ns <= backward.start_ns < frame.end_ns]
    assert callers[0].startswith("Backward pass")
    assert "nn.Module: Head_0" in callers
