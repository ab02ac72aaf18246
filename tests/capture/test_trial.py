"""`whyidle doctor --trial`, and the accuracy benchmark."""

import json
import subprocess
import sys

import pytest

from tests import parts
from tests.capture.runs import environment, report
from whyidle.capture.doctor import trial
from whyidle.capture.doctor.probe import Check
from whyidle.capture.frameworks import FRAMEWORKS


def answer(kernels=40, function="fetch_batch", share=0.66):
    findings = [{"title": "Other code on the CPU", "place": {"function": function}, "share": share}]
    return {"devices": [{"extent": {"kernels": kernels}}] if kernels else [], "findings": findings}


@pytest.mark.parametrize(
    ("report", "on_gpu", "states"),
    [
        (answer(), True, "ok ok ok"),
        (answer(kernels=0), False, "limited ok ok"),
        (answer(kernels=0), True, "failed ok ok"),
        (answer(function="train"), True, "ok failed"),
        ({**answer(), "findings": []}, True, "ok failed"),
        (answer(share=0.74), True, "ok ok ok"),
        (answer(share=0.76), True, "ok ok failed"),
        (answer(share=0.54), True, "ok ok failed"),
    ],
)
def test_each_check_can_fail(report, on_gpu, states):
    assert [check.state for check in trial.judge(report, "torch", on_gpu, 0.65)] == states.split()


def test_the_framework_that_sees_a_gpu_is_chosen():
    def chosen(**states):
        framework = trial.choose_framework([Check(state, title, "") for title, state in states.items()])
        return framework and framework.name

    assert chosen(JAX="limited", torch="limited") == "torch"
    assert chosen(JAX="ok", torch="limited") == "jax"
    assert chosen(JAX="missing", torch="missing", TensorFlow="limited") == "tensorflow"
    assert chosen(JAX="missing") is None


def assert_found_and_measured(checks):
    """Whether the gains agree is a matter of timing, which a busy machine can spoil."""
    _, named, gains = checks
    assert (named.state, "fetch_batch()" in named.found) == ("ok", True), named
    assert "was predicted to save" in gains.found


@pytest.mark.slow
def test_the_trial_with_torch():
    done = parts.whyidle("doctor", "--trial", "--json", "--python", sys.executable, "--nsys", "no-such-nsys")
    checks = [Check(**check) for check in json.loads(done.stdout)["checks"] if check["subject"] == "trial"]
    assert_found_and_measured(checks)
    assert done.returncode == any(check.state == "failed" for check in checks)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jax", "tensorflow"])
@pytest.mark.thorough
def test_the_trial_with_another_framework(name):
    python = parts.python_with("tensorflow") if name == "tensorflow" else sys.executable
    assert_found_and_measured(list(trial.run_trial(str(python), FRAMEWORKS[name], None, report)))


@pytest.mark.slow
def test_a_trial_that_cannot_run_fails_and_says_why(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = tmp_path / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    done = parts.whyidle("doctor", "--trial", "--python", python, "--nsys", "no-such-nsys")
    assert done.returncode == 1 and "not run: it needs torch, TensorFlow or JAX" in done.stdout
    (check,) = trial.run_trial(str(python), FRAMEWORKS["torch"], None, report)
    assert check.state == "failed" and "No module named 'torch'" in check.found


@pytest.mark.slow
@pytest.mark.thorough
def test_the_accuracy_benchmark_prints_a_row_and_leaves_out_what_needs_a_gpu():
    command = [sys.executable, parts.ROOT / "benchmarks/accuracy.py", "garbage_collection", "empty_cache"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(CUDA_VISIBLE_DEVICES=-1))
    (row,) = (line for line in done.stdout.splitlines() if line.startswith("| `"))
    assert row.startswith("| `garbage_collection` | Remove the call |") and row.count("%") >= 2
    assert "empty_cache is left out: it needs a GPU" in done.stderr
