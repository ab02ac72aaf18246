"""The answer as tables and as figures."""

import json

import duckdb
import pandas
import pyarrow.parquet
import pytest
from matplotlib.figure import Figure

from tests import parts, runs
from tests.chrome import call, event, kernel, write
from tests.simulator import MS
from tests.test_findings import load, loop, model
from whyidle.analyze import Trace, TraceError, analyze, compare
from whyidle.analyze.results.parts import COMPARED_PARTS
from whyidle.reports import charts

SAMPLE = parts.SAMPLES / "nan_checks"


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """A capture whose steps the profiler slowed, and which saves checkpoints."""
    program = runs.Program()
    for _ in range(4):
        program.steps(60, 18)
        program.spend(400, runs.SAVE)
    program.steps(10, 18)
    folder = program.write_capture(tmp_path_factory.mktemp("data") / "run", loop(load(15 * MS), model()), 18)
    with Trace(folder) as opened:
        yield opened


def test_the_tables_have_the_reports_own_figures(trace, tmp_path):
    report = trace.report
    findings, breakdown, phases = map(trace.table, ("findings", "breakdown", "phases"))
    assert findings[["id", "share"]].values.tolist() == [[each.id, each.share] for each in report.findings]
    assert breakdown.share.tolist() == [row.share for row in report.breakdown]
    assert phases.phase.tolist()[:2] == ["steps", "checkpoint"]
    for table in (breakdown, phases):
        assert table.step_ns.sum() == pytest.approx(report.true_step_ns, abs=10)
    trace.save(tmp_path / "run.duckdb")
    with duckdb.connect(tmp_path / "run.duckdb", read_only=True) as stored:
        assert stored.execute("SELECT count(*) FROM findings").fetchall() == [(len(findings),)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_query_takes_parameters_and_frames(trace):
    mine = pandas.DataFrame({"id": ["input", "x'; --"], "owner": ["data", "nobody"]})
    joined = "SELECT owner FROM findings JOIN mine USING (id) WHERE share > "
    assert trace.sql(joined + "?", [0.1], mine=mine).owner.tolist() == ["data"]
    assert trace.arrow(joined + "$least", {"least": 0.1}, mine=mine).to_pylist() == [{"owner": "data"}]
    assert len(trace.sql("FROM findings", findings=mine).columns) == 2 < len(trace.table("findings").columns)
    for query, frames in (("FROM mine", {}), ("FROM mine", {"mine": 5}), ("SELECT ?", {})):
        with pytest.raises(TraceError):
            trace.sql(query, **frames)


@pytest.mark.slow
def test_the_commands_write_parquet_and_figures_and_replace_nothing_else(tmp_path):
    def whyidle(*words):
        return parts.whyidle(*words, cwd=tmp_path)

    assert whyidle("sql", SAMPLE, "FROM findings", "--parquet", "a.parquet").returncode == 0
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet")["id"][0].as_py() == "costly_function"
    (tmp_path / "notes.txt").write_text("mine")
    assert whyidle("sql", SAMPLE, "FROM ops", "--parquet", "notes.txt").returncode == 2
    assert whyidle("report", SAMPLE, "--figure", "notes.txt").returncode == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"
    for name, start, words in (
        ("a.PNG", b"\x89PNG", ["report", SAMPLE]),
        ("a.pdf", b"%PDF", ["report", SAMPLE]),
        ("a.svg", b"<?xml", ["compare", SAMPLE, SAMPLE]),
    ):
        assert json.loads(whyidle(*words, "--json", "--figure", name).stdout)
        assert (tmp_path / name).read_bytes().startswith(start)


def test_the_figure_of_a_step_has_the_breakdown(trace):
    [ax] = trace.report.plot().axes
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(trace.report.true_step_ns, abs=10)
    assert ax.get_title().startswith("SIMULATED: Where an average step goes without the profiler")
    colours = {bar.get_facecolor()[:3] for bar in ax.patches}
    green = tuple(value / 255 for value in bytes.fromhex(COMPARED_PARTS["checkpoint"].colour[1:]))
    assert green in colours


@pytest.mark.parametrize("what", ["run", "gaps", "latency"])
def test_a_figure_draws_the_bars_of_the_pages_chart(trace, what):
    figure = Figure()
    ax = figure.add_subplot()
    assert trace.report.plot(what, ax=ax) is figure
    chart = (
        charts.step_times(trace.report._pictures.course)
        if what == "run"
        else getattr(charts, what)(trace._details())
    )
    drawn = sorted(bar.get_y() + bar.get_height() for bar in ax.patches)
    assert drawn and drawn == pytest.approx(sorted(bar.top for bar in chart.bars))


def test_names_stay_text_in_a_figure_and_a_missing_one_says_why(tmp_path):
    name = r"$\frac{1$ <b>"
    report = analyze(write(tmp_path, [event("cpu_op", name, 0, 20), call(5, 5, 1), kernel(12, 5, 1)]))
    assert report.plot("ops")._repr_png_().startswith(b"\x89PNG")
    for what, why in (("run", "no steps"), ("pie", "The figures: step, run")):
        with pytest.raises(TraceError, match=why):
            report.plot(what)


def test_a_comparison_shows_its_page_and_draws_both_sides(trace):
    both = compare(trace.path, SAMPLE)
    assert len(repr(both)) < 5000 and both._repr_html_().startswith('<iframe sandbox="allow-scripts"')
    [ax] = both.plot().axes
    ends = [bar.get_width() for bar in ax.patches[-2:]]
    assert ends == pytest.approx([both.judged.a_ns, both.judged.b_ns], rel=1e-3)
