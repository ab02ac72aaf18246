"""`whyidle report --fail-if-idle`."""

import pytest

from tests import chrome, parts
from whyidle.analyze import analyze
from whyidle.analyze.results.idle_gate import check as check_idle


@pytest.mark.slow
@pytest.mark.parametrize(
    ("allowed", "code", "said"),
    [
        (95, 0, "Gate passed: the GPU is idle 9"),
        ("90%", 1, "Gate failed: the GPU is idle 9"),
        ("nan", 2, "0 to 100"),
    ],
)
def test_the_exit_code(allowed, code, said, tmp_path):
    done = parts.whyidle(
        "report", chrome.write(tmp_path, chrome.loop(40)), "--json", "--fail-if-idle", allowed
    )
    assert done.returncode == code
    assert said in done.stderr


def test_it_judges_the_program_without_its_profiler():
    report = analyze(parts.SAMPLES / "nan_checks", step_time_ns=8_247_000)
    recorded = 100 * report.devices[0].idle_ns / report.window.duration_ns
    true = 100 * report.unprofiled.idle_ns / report.unprofiled.step_ns
    assert check_idle(report, (true + recorded) / 2)[0]
    assert not check_idle(report, true - 1)[0]


def test_a_trace_that_cannot_tell_does_not_pass(tmp_path):
    whole = chrome.text(chrome.loop(40))
    (tmp_path / "cut.json").write_text(whole[: len(whole) // 2])
    no_kernels = chrome.write(tmp_path, [each for each in chrome.loop(40) if each["cat"] != "kernel"])
    for path, reason in ((tmp_path / "cut.json", "incomplete"), (no_kernels, "no GPU activity")):
        passed, said = check_idle(analyze(path), 100)
        assert not passed and reason in said
