"""What whyidle asks of a GPU, and when. The GPUs are a pretence; test_gpu.py needs a real one."""

import json
import os
import statistics
import sys

import pytest

from tests import parts
from tests.capture.runs import HARM, description, note_codes, only_trace, report, run, run_as_plain, script
from whyidle.capture.frameworks import xplane

PYTHON = sys.executable
slow = pytest.mark.slow
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-in nvidia-smi is a shell script")
WITH_A_DRIVER = {"PATH": f"{HARM / 'bin'}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}


def record(folder, *options, flags=()):
    program = [PYTHON, HARM / "queues_work.py", *flags]
    return json.loads(run(folder, *options, "--", *program, env=WITH_A_DRIVER).stdout)


@slow
@pytest.mark.parametrize(
    ("case", "gpu"),
    [
        ("second_gpu", "GPU number 1"),
        ("second_gpu_from_a_thread", "GPU number 1"),
        ("other_allocator", None),
        ("other_allocator_on_the_second_gpu", "GPU number 1"),
    ],
)
@pytest.mark.thorough(after=1)
def test_only_the_gpu_in_use_is_touched_and_named(tmp_path, case, gpu):
    run_as_plain(tmp_path, [PYTHON, HARM / "on_pretend_gpus.py", case], env=WITH_A_DRIVER)
    assert (description(tmp_path)["engine"], only_trace(tmp_path)["machine"].get("gpu")) == ("torch", gpu)


@slow
@pytest.mark.parametrize("options", [(), ("--warmup", 0)])
@pytest.mark.parametrize("case", ["transform_then_fork", "hides_then_forks"])
@pytest.mark.thorough(after=1)
def test_a_forked_worker_can_still_start_the_gpu(tmp_path, case, options):
    program = [PYTHON, HARM / "on_pretend_gpus.py", case]
    done = run(tmp_path, *options, "--", *program, env=WITH_A_DRIVER)
    assert done.stdout == "the child's exit code: 0\ncontexts on: []\n"
    assert "gpu_not_started" in note_codes(tmp_path) and only_trace(tmp_path)["sampled"]


@slow
@pytest.mark.parametrize("options", [("--warmup", 0), ("--seconds", 1, "--on-signal")])
@pytest.mark.thorough
def test_the_gpu_is_left_alone_until_it_is_used_and_is_then_in_every_profile(tmp_path, options):
    """torch 2.13 decides at a process's first profile whether it will ever record the GPU."""
    log = record(tmp_path, *options, flags=["--start-up", 2, "--touch", tmp_path / "start"])
    assert not log["started_early"] and log["contexts"] == [1]
    assert log["profiles"] and all(kinds == ["CPU", "CUDA"] for kinds in log["profiles"])


@slow
@pytest.mark.thorough
def test_timed_steps_include_the_work_that_the_host_ran_ahead_of(tmp_path):
    record(tmp_path, flags=["--gpu-step", 0.2])
    assert statistics.mean(only_trace(tmp_path)["unprofiled_step_ns"]) >= 180_000_000


@slow
@pytest.mark.thorough
def test_queued_work_ends_before_the_profile_does_although_no_step_was_timed(tmp_path):
    log = record(tmp_path, "--warmup", 0, "--steps", 5, flags=["--gpu-step", 0.05])
    assert log["queued_at_stop"] == [0] and log["contexts"] == [1]


@slow
@pytest.mark.thorough
def test_a_graph_is_captured_undisturbed_and_its_replays_are_the_steps(tmp_path):
    log = record(tmp_path, "--warmup", 0, "--steps", 20, flags=["--graph"])
    trace = only_trace(tmp_path)
    assert not log["broke_capture"]
    assert (trace["step_source"], len(trace["profiled_step_ns"])) == ("optimizer", 20)


@slow
def test_a_graph_is_captured_undisturbed_in_a_program_that_marks_its_steps(tmp_path):
    log = record(tmp_path, "--warmup", 0, "--steps", 20, flags=["--graph", "--marks"])
    assert log["profiles"] and not log["broke_capture"]


@slow
@pytest.mark.thorough
def test_stop_ends_a_program_that_never_starts_its_gpu_and_says_why_it_has_only_samples(tmp_path):
    text = """
import time, pretend_gpus
from loop import step
from whyidle.capture.in_process import recorder
recorder.WINDOW_AFTER_LONG_WAIT = 3 * 10**9
def prepare_batch():
    time.sleep(0.05)
while True:
    prepare_batch()
    step(0)
"""
    folder, env = tmp_path / "capture", {**WITH_A_DRIVER, "PYTHONPATH": HARM}
    done = run(folder, "--stop", "--", PYTHON, script(tmp_path, text), env=env, timeout=200)
    assert "has not started a GPU" in done.stderr and note_codes(folder) == ["gpu_not_started", "sampled"]
    assert report(folder)["findings"][0]["place"]["function"] == "prepare_batch"


@slow
@pytest.mark.thorough
def test_jax_can_join_its_cluster_after_a_long_start(tmp_path):
    """The recorder's waits are shortened, and so is the program's."""
    text = (HARM / "jax_slow_start.py").read_text().replace("range(6500)", "range(400)")
    impatient = """
from whyidle.capture.in_process import recorder
recorder.WINDOW_AFTER_LONG_WAIT = recorder.WINDOW_AFTER = 0
"""
    run_as_plain(
        tmp_path / "capture", [PYTHON, script(tmp_path, impatient + text)], env={"JAX_PLATFORMS": "cpu"}
    )


@slow
@pytest.mark.parametrize("options", [(), ("--warmup", 0), ("--seconds", 1)])
@pytest.mark.thorough
def test_tensorflow_can_be_configured_after_steps_that_did_not_use_it(tmp_path, options):
    text = """
import time, tensorflow as tf
from whyidle.capture import step
for _ in range(200):
    time.sleep(0.01)
    step()
tf.config.threading.set_intra_op_parallelism_threads(3)
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], halves)
print(len(tf.config.list_logical_devices("CPU")))
"""
    done = run(tmp_path / "capture", *options, "--", parts.python_with("tensorflow"), script(tmp_path, text))
    assert done.stdout == "2\n"


@slow
@pytest.mark.thorough
def test_tensorflow_waits_for_its_devices_before_the_profile_stops(tmp_path):
    text = """
import tensorflow as tf
calls, stop = [], tf.profiler.experimental.stop
tf.test.experimental.sync_devices = lambda: calls.append("wait")
tf.profiler.experimental.stop = lambda: (calls.append("stop"), stop())
double = tf.function(lambda x: 2 * x)
for _ in range(9):
    double(tf.ones(1))
print(calls)
"""
    program = [parts.python_with("tensorflow"), script(tmp_path, text)]
    assert (
        run(tmp_path / "capture", "--warmup", 0, "--steps", 3, "--", *program).stdout == "['wait', 'stop']\n"
    )


@pytest.mark.parametrize(
    ("has_gpu", "flags", "is_told"),
    [
        (True, "", True),
        (True, "--xla_enable_command_buffers_during_profiling=false", True),
        (True, "--xla_gpu_enable_command_buffer=FUSION", True),
        (True, "--xla_enable_command_buffers_during_profiling=true --other", False),
        (True, "--other --xla_enable_command_buffers_during_profiling", False),
        (True, "--xla_gpu_enable_command_buffer= --other", False),
        (False, "", False),
    ],
)
def test_the_report_is_told_when_xla_turns_its_graphs_off(monkeypatch, has_gpu, flags, is_told):
    profiler = xplane.XlaFramework()
    monkeypatch.setattr(profiler, "has_gpu", lambda: has_gpu)
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert [note.name for note in profiler.notes()] == ["cuda_graphs_off"] * is_told
