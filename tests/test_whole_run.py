"""What a capture knows beyond its trace: the run's parts, its pauses, and the lines that ran."""

import json
import pickle
import shutil

import pytest

from tests import agreement, runs
from tests.parts import ROOT, SAMPLES
from tests.simulator import MS, Simulator
from tests.test_findings import ids, loop, model
from whyidle.analyze import Trace, TraceError, analyze, compare
from whyidle.reports import report_summary

pytestmark = pytest.mark.slow

S = 1000 * MS


def pause(kind, seconds, function, stack=(), share=1.0):
    place = {
        "file": "train.py",
        "function": function,
        "line": 8,
        "text": "work()",
        "class": "Loop",
        "share": share,
    }
    return {
        "part": "pause",
        "kind": kind,
        "ns": round(seconds * S),
        "count": 3,
        "place": place,
        "stack": list(stack),
    }


def capture(folder, *pauses, sim=None, step_ms=5, **more):
    """A capture of format 2: 2,000 steps of 5 ms that keep the GPU busy, after 2 s of start-up."""
    folder.mkdir(exist_ok=True)
    (sim or loop(model())).save(folder / "trace.json")
    parts = [{"part": "start_up", "ns": 2 * S}, {"part": "steps", "ns": 2000 * step_ms * MS}, *pauses]
    whole = sum(part["ns"] for part in parts)
    run = {"duration_ns": whole, "steps": 2001, "mean_step_ns": (whole - 2 * S) // 2000, "parts": parts}
    trace = {"file": "trace.json", "unprofiled_step_ns": [step_ms * MS], "run": run, **more}
    (folder / "capture.json").write_text(json.dumps({"version": 2, "engine": "torch", "traces": [trace]}))
    return folder


def test_a_pause_that_the_recorded_steps_missed(tmp_path):
    report = analyze(capture(tmp_path, pause("checkpoint", 6, "save"), pause("validation", 4, "score")))
    assert [(each.id, each.share, each.place.function) for each in report.findings[:2]] == [
        ("checkpoints", 0.3, "save"),
        ("validation", 0.2, "score"),
    ]
    assert report.findings[0].where == "train.py, line 8, in Loop.save: work()"
    assert (report.verdict.label, report.unprofiled.rough) == ("host_code_bound", False)
    assert sum(part.ns for part in report.run.parts) == report.run.duration_ns == 22 * S
    assert "saving checkpoints 6 s" in " ".join(report_summary.text(report).split())


@pytest.mark.parametrize(
    ("part", "first", "label"),
    [
        (pause("checkpoint", 0.4, "save"), None, "gpu_bound"),
        (pause("checkpoint", 0.8, "save"), "checkpoints", "gpu_bound"),
        (pause("validation", 5, "score"), "validation", "gpu_bound"),
        (pause("other", 5, "sample", ["torch/nn/modules/module.py(1): _call_impl"]), "pause", "gpu_bound"),
        (
            pause("other", 5, "load", ["torch/utils/data/dataloader.py(1): __next__"]),
            "slow_batches",
            "input_bound",
        ),
        (pause("waiting", 30, "serve"), None, "gpu_bound"),
    ],
)
def test_what_a_pause_makes_of_the_verdict(tmp_path, part, first, label):
    report = analyze(capture(tmp_path, part))
    assert (next((each.id for each in report.findings if each.share), None), report.verdict.label) == (
        first,
        label,
    )
    assert (
        ("waiting_for_work" in ids(report))
        == (part["kind"] == "waiting")
        == ("waits for work" in report.verdict.headline)
    )


def test_compare_counts_the_pauses(tmp_path):
    result = compare(capture(tmp_path / "a"), capture(tmp_path / "b", pause("checkpoint", 10, "save")))
    assert (result.unprofiled.a_ns, result.unprofiled.b_ns) == (5 * MS, 10 * MS)
    assert "2.0 times slower" in result.headline


@pytest.mark.parametrize("name", ["capture_format_2", "capture_as_db_format_3.duckdb.gz"])
def test_what_release_0_3_stored_opens_with_its_pauses_and_lines(name):
    """A real recording on a CPU, with the figures that release 0.3.0 gave for it."""
    report = analyze(ROOT / "tests/stored" / name)
    parts = [
        (part.kind or part.part, part.ns, part.count, part.place and part.place.line)
        for part in report.run.parts
    ]
    assert parts == [
        ("start_up", 7303079764, 1, 2),
        ("steps", 4894686098, 399, 9),
        ("checkpoint", 1825591579, 2, 17),
        ("validation", 1175468524, 2, 13),
        ("other", 1000600121, 2, 21),
        ("profiler", 177889947, 1, None),
        ("shut_down", 263052, 1, None),
    ]
    assert report.run.mean_step_ns == 22296607
    assert [(each.id, each.place.function, each.place.text) for each in report.findings] == [
        ("host_code", "fetch", "time.sleep(0.01)"),
        ("checkpoints", "save_checkpoint", "time.sleep(0.9)"),
        ("validation", "validate", "time.sleep(0.6)"),
        ("pause", "plot", "time.sleep(0.5)"),
    ]
    agreement.check(report)


@pytest.fixture
def sampled(tmp_path):
    program = runs.Program()
    for _ in range(3):
        program.steps(200, 5)
        program.spend(1000, runs.SAVE)
    return program.write_capture(tmp_path / "sampled", loop(model()), 5)


def test_a_db_file_and_an_archive_keep_the_run(tmp_path, sampled):
    for number, folder in enumerate((sampled, capture(tmp_path / "old", pause("checkpoint", 6, "save")))):
        with Trace(folder) as trace:
            trace.save(tmp_path / f"{number}.db")
        for copy in (tmp_path / f"{number}.db", shutil.make_archive(tmp_path / str(number), "zip", folder)):
            again = analyze(copy)
            assert (again.run, again.findings, again.warnings) == (
                trace.report.run,
                trace.report.findings,
                [],
            )
            assert again.findings[0].id == "checkpoints"


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"[]",
        b'{"functions": [], "stacks": [], "samples": [[-1, 0, null, [], 0]]}',
        b'{"functions": [], "stacks": [], "samples": [], "step_rows": [[2, 1, 5, false]]}',
        "cut",
    ],
)
def test_a_capture_whose_samples_are_lost_still_has_its_trace_read(sampled, content):
    file = sampled / "run-1.samples.gz"
    if content is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:200] if content == "cut" else content)
    report = analyze(sampled)
    assert (report.run, report.verdict.label) == (None, "gpu_bound")
    assert [each.code for each in report.warnings] == ["samples_missing"]


def test_samples_that_point_at_nothing_do_no_harm(sampled):
    samples = {"functions": [{"name": "?"}, {"name": "a.py(1): f"}], "stacks": [[[9, 1], [0, 1], [1, 2]]]}
    samples |= {
        "samples": [[5, 5, 7, [[3, 2**64 - 1, 0, True, None]], 5], [6, 0, 0, [], 6]],
        "duration_ns": 10**9,
        "steps": 3,
    }
    samples |= {"step_rows": [[9, 1, 0, True], [2, 5, 10**8, False]], "first_step_ns": 0}
    (sampled / "run-1.samples.gz").write_text(json.dumps(samples))
    assert sum(part.ns for part in analyze(sampled).run.parts) == 10**9


def test_a_damaged_run_is_refused(tmp_path):
    with pytest.raises(TraceError, match=r"capture\.json is damaged"):
        analyze(capture(tmp_path, run={"duration_ns": -1, "parts": []}))


@pytest.mark.parametrize(("texts", "line"), [(("busy()", "time.sleep(0.02)"), 23), ((None, None), None)])
def test_the_line_that_runs_and_never_a_wrong_one(tmp_path, texts, line):
    def sleep(sim):
        with sim.frame("<built-in function sleep>"):
            sim.work(20 * MS)

    lines = [
        {"line": number, "text": text, "samples": 50} for number, text in zip((21, 23), texts, strict=True)
    ]
    function = {"frame": "train.py(20): main", "file": "train.py", "function": "main", "lines": lines}
    sim = loop(sleep, model(), Simulator.item)
    place = analyze(capture(tmp_path, sim=sim, lines=[function], step_ms=25)).findings[0].place
    assert (place.function, place.line, place.text) == ("main", line or 20, texts[1])


def test_a_report_in_a_notebook(tmp_path):
    copy = tmp_path / "<b>.json.gz"
    copy.write_bytes((SAMPLES / "simulated_input_bound.json.gz").read_bytes())
    report = analyze(copy)
    assert repr(report) == report_summary.text(report)
    assert json.loads(json.dumps(report.to_dict()))["verdict"]["label"] == "input_bound"
    assert pickle.loads(pickle.dumps(report)).to_html().lower().startswith("<!doctype html>")
    cell = report._repr_html_()
    assert "<iframe sandbox" in cell and "<b>" not in cell and "<script" not in cell
    copy.unlink()
    assert "Verdict" in report._repr_html_() and "<iframe" not in report._repr_html_()
