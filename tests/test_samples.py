"""sample_traces/ holds what the simulator makes, says so, and is diagnosed as its README says."""

import functools
import gzip
import re
import sqlite3
from contextlib import closing

import pytest

from tests.parts import SAMPLES as FOLDER
from tests.simulator.samples import SAMPLES
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow

# The verdict, a finding, the number of steps in the program, and words that the diagnosis must have.
EXPECTED = {
    "simulated_input_bound.json.gz": ("input_bound", "input", 6, "num_workers"),
    "simulated_input_bound.sqlite": ("input_bound", "input", 6, "num_workers"),
    "simulated_healthy.json.gz": ("gpu_bound", None, 6, "GPU"),
    "simulated_two_machines_fast.json.gz": ("launch_bound", None, 8, "launch"),
    "simulated_two_machines_slow.json.gz": ("launch_bound", "torch_function_mode", 8, "set_default_device"),
    "simulated_tiny_model.json.gz": ("launch_bound", "too_small_for_gpu", 40, "CPU"),
    "simulated_third_party.json.gz": ("host_code_bound", "host_code", 20, "simulate"),
    "simulated_cpp_inference.sqlite": ("launch_bound", "dispatch", 3, "graph"),
    "simulated_keras_dqn.xplane.pb": ("host_code_bound", "unused_device", 12, "environment.py"),
}
samples = pytest.mark.parametrize("name", SAMPLES)


@functools.cache
def report_of(name):
    return analyze(FOLDER / name)


def content(path):
    """What a file says, whichever versions of zlib and SQLite wrote it."""
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            return list(db.iterdump())
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@samples
def test_a_sample_is_what_the_simulator_makes(name, tmp_path):
    same = content(SAMPLES[name]().save(tmp_path / name)) == content(FOLDER / name)
    assert same, "run `python -m tests.simulator`"
    assert (FOLDER / name).stat().st_size < 150_000


def test_the_readme_lists_every_sample_with_its_verdict():
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `(\S+)` \|.*\| `(\w+)` \|$", readme, re.MULTILINE))
    assert listed == {name: expected[0] for name, expected in EXPECTED.items()}
    assert {path.name for path in FOLDER.glob("simulated_*") if path.suffix != ".html"} == set(SAMPLES)


@samples
@pytest.mark.thorough(after=2)
def test_a_report_says_that_the_sample_is_simulated(name):
    assert report_of(name).simulated


@samples
def test_a_sample_is_diagnosed(name):
    verdict, finding, _, words = EXPECTED[name]
    report = report_of(name)
    assert report.verdict.label == verdict
    assert finding is None or finding in [f.id for f in report.findings]
    assert words in str([report.verdict, report.findings])


@samples
def test_a_samples_steps_are_found(name):
    steps = EXPECTED[name][2]
    assert steps - 2 <= report_of(name).window.steps <= steps  # without marks, the ends may be set aside


def test_the_healthy_sample_gets_no_alarm():
    assert not any(finding.saving_ns for finding in report_of("simulated_healthy.json.gz").findings)


def test_the_input_sample_predicts_its_fixed_twin():
    predicted = {w.scenario: w.step_ns for w in report_of("simulated_input_bound.json.gz").what_if}
    fixed = report_of("simulated_healthy.json.gz").window.step_ns
    assert predicted["no_input_wait"] == pytest.approx(fixed, rel=0.03)
