"""What whyidle asks of a GPU, and when. The GPU is a pretence; test_gpu.py needs a real one."""

import json
import os
import statistics
import sys

import pytest

from tests.capture.runs import PROGRAMS, only_trace, run, script

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="the stand-in nvidia-smi is a shell script"),
]


def record(tmp_path, *options, flags=()):
    script(tmp_path, "#!/bin/sh\n", "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}
    program = [sys.executable, PROGRAMS / "pretend_gpu.py", *flags]
    return json.loads(run(tmp_path / "capture", *options, "--", *program, env=env).stdout)


@pytest.mark.parametrize("options", [("--warmup", 0), ("--seconds", 1, "--on-signal")])
def test_the_gpu_is_left_alone_until_it_is_used_and_is_then_in_every_profile(tmp_path, options):
    """torch 2.13 decides at a process's first profile whether it will ever record the GPU."""
    log = record(tmp_path, *options, flags=["--start-up", 2, "--touch", tmp_path / "capture/start"])
    assert not log["asked_early"]
    assert log["profiles"]
    assert all(kinds == ["CPU", "CUDA"] for kinds in log["profiles"])


def test_timed_steps_include_the_work_that_the_host_ran_ahead_of(tmp_path):
    record(tmp_path, flags=["--gpu-step", 0.2])
    assert statistics.mean(only_trace(tmp_path / "capture")["unprofiled_step_ns"]) >= 180_000_000


def test_a_graph_is_captured_undisturbed_and_its_replays_are_the_steps(tmp_path):
    log = record(tmp_path, "--warmup", 0, "--steps", 20, flags=["--graph"])
    trace = only_trace(tmp_path / "capture")
    assert not log["broke_capture"]
    assert (trace["step_source"], len(trace["profiled_step_ns"])) == ("optimizer", 20)


def test_a_graph_is_captured_undisturbed_in_a_program_that_marks_its_steps(tmp_path):
    log = record(tmp_path, "--warmup", 0, "--steps", 20, flags=["--graph", "--marks"])
    assert log["profiles"] and not log["broke_capture"]
