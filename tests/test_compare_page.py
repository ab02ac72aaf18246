"""What `whyidle compare` prints, and its page in real Chromium."""

import re

import pytest

from tests import parts
from tests.browser import browser, visit  # noqa: F401
from tests.simulator import MS, US
from tests.test_compare import FAST, OPS, SLOW, loop
from tests.test_compare_answer import capture, python_calls_and_sleeps, unrelated
from whyidle.analyze import compare
from whyidle.reports import compare_html, compare_summary
from whyidle.reports.text import WIDTH

pytestmark = pytest.mark.slow
# ruff: noqa: F811

LAPTOP = {"width": 1366, "height": 657}
PHONE = {"width": 390, "height": 800}
A4_TEXT = {"width": 718, "height": 1000}


def write(c, folder):
    (folder / "compare.html").write_text(compare_html.render(c), encoding="utf-8")
    return folder / "compare.html"


def words(text):
    """Without the line breaks, the marks of code and the signs that only one of the outputs has."""
    return " ".join(text.replace("`", "").replace("\N{MICRO SIGN}", "u").split())


def opening(side):
    """The verdict, up to the option that `compare` has another name for."""
    return side.verdict.headline.split("--step-time")[0]


def right_edge(element):
    box = element.bounding_box()
    return box["x"] + box["width"]


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    c = compare(FAST, SLOW)
    return c, write(c, tmp_path_factory.mktemp("machines"))


def test_the_summary_gives_each_side_its_name_verdict_and_first_fix(machines):
    c, _ = machines
    summary = compare_summary.text(c)
    about_a, about_b = words(summary).split(" A: fast ")[1].split(" B: slow ")
    for side, text in ((c.a, about_a), (c.b, about_b)):
        assert all(
            words(each) in text for each in (opening(side), side.first_finding.where, side.first_finding.fix)
        )
    assert "--step-time" in c.a.verdict.headline and not re.search(r"--step-time(?!-[ab])", summary)
    assert c.a.first_finding.fix != c.b.first_finding.fix
    assert max(map(len, summary.splitlines())) <= WIDTH and "host" not in summary.lower()


def test_the_first_screen_holds_the_answer_and_both_fixes(machines, visit):
    c, path = machines
    page = visit(path, viewport=LAPTOP)
    assert page.inner_text("h1") == c.headline and page.title().startswith("fast against slow")
    for letter, side in (("a", c.a), ("b", c.b)):
        text = words(page.inner_text(f"#side-{letter}"))
        assert all(words(each) in text for each in (side.name, opening(side), side.first_finding.fix))
        box = page.locator(f"#side-{letter} .fix").bounding_box()
        assert box["y"] + box["height"] <= LAPTOP["height"]


def test_a_phone_keeps_names_beside_their_figures(machines, visit):
    page = visit(machines[1], viewport=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    changes = page.locator("#walk td:last-child, #environment td:last-child, .names td:nth-child(2)")
    assert changes.count() > 10 and max(map(right_edge, changes.all())) <= PHONE["width"]
    page.eval_on_selector("#ops .scroll", "box => box.scrollLeft = box.scrollWidth")
    assert page.locator("#ops td.name").first.bounding_box()["x"] >= 0
    assert right_edge(page.locator("#ops td:last-child").first) <= PHONE["width"]


def test_print_cuts_no_column_and_no_row(machines, visit):
    page = visit(machines[1], viewport=A4_TEXT)
    page.emulate_media(media="print")
    boxes = page.eval_on_selector_all(
        ".scroll", "all => all.map(b => [b.scrollWidth - b.clientWidth, b.scrollHeight - b.clientHeight])"
    )
    assert len(boxes) >= 5 and max(map(max, boxes)) <= 1
    assert page.evaluate("document.documentElement.scrollWidth") <= A4_TEXT["width"]


def test_no_profiled_time_stands_beside_the_true_times(tmp_path, visit):
    c = compare(*python_calls_and_sleeps(tmp_path))
    assert c.a_ns > 40 * MS and c.judged.a_ns == 25 * MS
    page = visit(write(c, tmp_path))
    assert [words(each) for each in page.locator(".side .time").all_inner_texts()] == ["25 ms", "36 ms"]
    assert words(page.inner_text("#walk tr:last-child td:last-child")) == "+11 ms"
    for text in (page.inner_text("main"), compare_summary.text(c)):
        assert max(map(float, re.findall(r"([\d.]+) ms", words(text)))) == 36
    page.click("#as-recorded summary")
    assert "30 ms" in words(page.inner_text("#functions tbody tr"))


def test_a_pause_is_a_row_and_has_its_place(tmp_path, visit):
    c = compare(capture(tmp_path / "a", 20), capture(tmp_path / "b", 20, checkpoints_ms=20))
    page = visit(write(c, tmp_path))
    assert re.match(r"Saving checkpoints .* \+20 ms$", words(page.inner_text("#walk tbody tr:nth-child(2)")))
    assert "save_checkpoint" in page.inner_text("#notes")


def test_unrelated_runs_lead_with_the_warning_and_show_no_gain(tmp_path, visit):
    c = compare(loop().save(tmp_path / "a.json"), unrelated().save(tmp_path / "b.json"))
    page = visit(write(c, tmp_path), viewport=LAPTOP)
    assert page.inner_text("h1").startswith("Cannot tell") and "in common" in page.inner_text(".hero")
    assert not page.locator("#walk").count() and "B - A" not in compare_summary.text(c)


def test_names_stay_text_and_the_bars_add_up(tmp_path, visit):
    name = "<img src=x onerror=alert(1)>\x1b[31m"

    def extra(sim):
        with sim.frame(f"{name}.py(1): f"):
            sim.work(2 * MS)

    a = loop(kernel=30 * US).save(tmp_path / "a.json")
    b = loop(kernel=30 * US, also=extra, gpu_speed=3, gpus=(name,)).save(tmp_path / "b.json")
    done = parts.whyidle("compare", a, b, cwd=tmp_path)
    assert done.returncode == 0 and "SIMULATED" in done.stdout and "Other CPU code" in done.stdout
    assert "onerror" in done.stdout and "\x1b" not in done.stdout
    page = visit(tmp_path / "a-vs-b.whyidle.html")
    c = compare(a, b)
    assert page.inner_text("h1") == c.headline and not page.locator("img").count()
    assert "only in B" in page.inner_text("#functions tbody tr") and "<img" in page.inner_text("#environment")

    def edges(selector):
        boxes = [each.bounding_box() for each in page.locator(selector).all()]
        return [(box["x"], box["x"] + box["width"]) for box in boxes]

    widths = [sum(right - left for left, right in edges(f"#side-{side} .bar > span")) for side in "ab"]
    assert widths[0] / widths[1] == pytest.approx(c.judged.a_ns / c.judged.b_ns, rel=0.02)
    (_, at), (_, end) = edges("#walk .whole")
    for (left, right), part in zip(edges("#walk .stride"), c.judged.parts, strict=False):
        start, stop = (left, right) if part.b_ns > part.a_ns else (right, left)
        assert start == pytest.approx(at, abs=1.5)
        at = stop
    assert at == pytest.approx(end, abs=1.5)
    page.click("#ops th:has-text('Name')")
    assert page.locator("#ops td.name").all_inner_texts() == sorted(OPS)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
