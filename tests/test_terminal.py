import dataclasses

import pytest

from tests import parts
from tests.simulator import MS, Simulator
from whyidle.analyze import analyze
from whyidle.analyze.results.wording import duration
from whyidle.reports import report_summary
from whyidle.reports.text import WIDTH

pytestmark = pytest.mark.slow

SAMPLES = sorted(parts.SAMPLES.glob("simulated_*"))


@pytest.fixture(scope="module")
def report():
    return analyze(parts.SAMPLES / "simulated_input_bound.json.gz")


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_fits_one_screen_and_says_that_it_is_simulated(path):
    text = report_summary.text(analyze(path))
    lines = text.splitlines()
    assert lines[0].startswith("SIMULATED")
    assert lines[1].startswith("Verdict: ")
    assert len(lines) <= report_summary.SCREEN
    assert max(map(len, lines)) <= WIDTH
    assert text.isascii()


def test_a_real_trace_is_not_called_simulated(report):
    assert "SIMULATED" not in report_summary.text(dataclasses.replace(report, simulated=False))


def test_it_gives_the_diagnosis_and_the_figures(report):
    text, finding, device = flat(report_summary.text(report)), report.findings[0], report.devices[0]
    for expected in (
        report.verdict.headline,
        report.window.description,
        f"idle Data loading {duration(device.causes['input'] / report.window.steps)}",
        f"could save {duration(finding.saving_per_step_ns)} a step",
        f"Where: {finding.where}",
        f"Fix: {finding.fix}",
        report.verdict.will_not_help[0],
        f"{device.extent.gaps}; {duration(device.extent.idle_ns)} in all",
        f"median {duration(report.latency.p50_ns)}",
        f"{report.ops[0].name} {report.ops[0].calls} {duration(report.ops[0].self_host_ns)}",
    ):
        assert expected in text


def test_later_findings_give_way_but_each_that_is_shown_has_its_place_and_fix(report):
    findings = [dataclasses.replace(report.findings[0], title=f"Finding {letter}") for letter in "ABCDEF"]
    text = report_summary.text(dataclasses.replace(report, findings=findings))
    shown = text.count(". Finding ")
    assert len(text.splitlines()) <= report_summary.SCREEN
    assert text.count("Fix:") == text.count("Where:") == shown >= 2
    assert f"The HTML report has {6 - shown} more finding" in text


def test_with_no_gpu_it_splits_the_main_threads_time(tmp_path):
    sim = Simulator()
    for _ in range(4):
        with sim.step(), sim.loader():
            sim.work(5 * MS)
    sim.save(tmp_path / "cpu.json")
    text = flat(report_summary.text(analyze(tmp_path / "cpu.json")))
    assert "on the main thread: Data loading" in text
    assert "Launch to execution" not in text
    assert "GPU idle" not in text


def test_names_cannot_steer_the_terminal(report):
    name = "\x1b[2J\r\n\u202e" + "x" * 5000
    text = report_summary.text(
        dataclasses.replace(
            report,
            ops=[dataclasses.replace(report.ops[0], name=name)],
            devices=[dataclasses.replace(report.devices[0], name=name)],
            findings=[dataclasses.replace(report.findings[0], where=name, summary=name)],
        )
    )
    assert text.count(r"\x1b[2J") == 4
    assert all(line.isprintable() and len(line) <= WIDTH for line in text.split("\n"))
