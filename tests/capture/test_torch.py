"""`whyidle run` on real torch programs: which steps it finds, and what it keeps when they end badly."""

import gzip
import os
import signal
import sys
from pathlib import Path

import pytest

from tests import parts
from tests.capture.runs import (
    AT_ONCE,
    LONG_ENOUGH,
    TRAIN,
    assert_blames,
    description,
    events,
    free_port,
    inside,
    lines_seen,
    named,
    note_codes,
    only_trace,
    part_of,
    report,
    run,
    samples_of,
    script,
    started,
)

pytestmark = pytest.mark.slow
PYTHON = sys.executable
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(params=["current", "oldtorch"])
def python(request):
    return PYTHON if request.param == "current" else parts.python_with("oldtorch")


@pytest.mark.thorough(after=1)
def test_training_is_recorded_and_the_slow_function_named(tmp_path, python):
    done = run(tmp_path, "--steps", 10, "--", python, TRAIN, "--steps", LONG_ENOUGH)
    trace, found = only_trace(tmp_path), events(tmp_path)
    assert done.stdout == "looped\n"
    assert (trace["step_source"], trace["stacks"]) == ("optimizer", True)
    assert len(trace["unprofiled_step_ns"]) >= 5 and len(trace["profiled_step_ns"]) == 10
    assert trace["run"]["steps"] == LONG_ENOUGH
    busiest = lines_seen(tmp_path, "prepare_batch")[0]
    assert busiest.text == "time.sleep(0.02)" and named(found, busiest.frame)
    assert python != PYTHON or b"Input Dims" in gzip.decompress((tmp_path / trace["file"]).read_bytes())
    assert min(trace["unprofiled_step_ns"]) >= 20_000_000
    assert trace["machine"]["torch.num_threads"] == 1
    assert trace["threads"]
    steps = named(found, "whyidle.step#")
    assert len(steps) == 10
    for step in steps:  # each is one whole turn of the loop
        assert len(named(inside(found, step), "): prepare_batch")) == 1
        assert len(named(inside(found, step), "Optimizer.step#")) == 1
    kept = {"capture.json", "report.html", trace["file"], trace["samples"]}
    assert {file.name for file in tmp_path.iterdir()} == kept
    assert "prepare_batch" in done.stderr
    assert_blames(tmp_path, "host_code", "prepare_batch")


@pytest.mark.parametrize("window", [False, True])
@pytest.mark.thorough(after=1)
def test_each_rank_of_torchrun_gets_a_trace(tmp_path, python, window):
    torchrun = (
        [Path(PYTHON).with_name("torchrun")] if python == PYTHON else [python, "-m", "torch.distributed.run"]
    )
    loopback = [
        "--nnodes=1",
        "--rdzv_backend=static",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    options = ["--seconds", 100, "--no-stacks"] if window else []
    run(tmp_path, *options, "--", *torchrun, "--nproc_per_node=2", *loopback, TRAIN, "--steps", 40, env=env)
    assert [trace["rank"] for trace in description(tmp_path)["traces"]] == [0, 1]
    assert len(list(tmp_path.glob("*.json.gz"))) == len(list(tmp_path.glob("run-*.samples.gz"))) == 2
    for rank in (0, 1):
        assert len(named(events(tmp_path, rank), "whyidle.step#")) == (0 if window else 10)
        assert window or len(named(events(tmp_path, rank), "): prepare_batch")) == 11
    # 3 warm up, 22 are timed, 1 settles and 10 are recorded.
    after = [trace["run"]["steps_after_profiler"] for trace in description(tmp_path)["traces"]]
    assert window or after == [4, 4]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.thorough
def test_loader_workers_get_no_trace(tmp_path, method):
    run(
        tmp_path, "--steps", 10, "--", PYTHON, TRAIN, "--steps", 400, "--workers", 2, "--start-method", method
    )
    assert len(only_trace(tmp_path)["profiled_step_ns"]) == 10
    assert len(list(tmp_path.glob("*.json.gz"))) == len(list(tmp_path.glob("run-*.samples.gz"))) == 1


@pytest.mark.thorough
def test_loader_workers_get_no_time_window(tmp_path):
    program = [PYTHON, TRAIN, "--workers", 1, "--start-method", "spawn"]
    run(tmp_path, "--seconds", 100, "--no-stacks", "--", *program)
    assert only_trace(tmp_path)["step_source"] == "time"
    assert named(events(tmp_path), "Optimizer.step#")


@pytest.mark.thorough
def test_inference_started_with_dash_m_steps_by_module_calls(tmp_path, python):
    run(
        tmp_path,
        "--steps",
        4,
        "--no-stacks",
        "--",
        python,
        "-m",
        "train",
        "--kind",
        "infer",
        "--steps",
        LONG_ENOUGH,
        cwd=TRAIN.parent,
    )
    trace, found = only_trace(tmp_path), events(tmp_path)
    assert (trace["step_source"], trace["stacks"]) == ("module", False)
    assert len(named(found, "whyidle.step#")) == 4
    assert not named(found, "prepare_batch")


@pytest.mark.thorough
def test_a_program_with_no_steps_gets_a_time_window(tmp_path):
    run(tmp_path, "--stop", "--", PYTHON, TRAIN, "--kind", "plain", "--until", tmp_path / "never")
    assert only_trace(tmp_path)["step_source"] == "time"
    assert note_codes(tmp_path) == ["no_steps"]
    assert_blames(tmp_path, "host_code", "prepare_batch")


def test_seconds_records_a_program_of_one_op(tmp_path):
    run(tmp_path, "--seconds", 60, "--", PYTHON, "-c", "import torch; torch.ones(3).cumsum(0)")
    assert named(events(tmp_path), "aten::cumsum")


@pytest.mark.thorough
def test_stop_first_watches_the_steps_for_a_while(tmp_path):
    text = "import torch\nmodel = torch.nn.Identity()\nwhile True: model(torch.ones(9).sum())"
    run(tmp_path, "--stop", "--watch", 3, "--no-stacks", "--", PYTHON, "-c", text)
    whole = only_trace(tmp_path)["run"]
    assert len(only_trace(tmp_path)["profiled_step_ns"]) >= 3
    rows = samples_of(tmp_path)["step_rows"]
    assert len(rows) <= 10_000 and sum(steps for _, steps, _, _ in rows) == whole["steps"] - 1
    assert whole["steps"] > 1000 and not whole["complete"]
    assert whole["duration_ns"] - part_of(report(tmp_path), "start_up")["ns"] >= 2.5e9


@pytest.mark.thorough
def test_steps_on_another_thread(tmp_path):
    run(tmp_path, *AT_ONCE, "--", PYTHON, TRAIN, "--thread", "--steps", 5)
    assert len(named(events(tmp_path), "whyidle.step#")) == 4


@pytest.mark.thorough
def test_a_program_of_a_few_steps_leaves_its_samples(tmp_path, python):
    run(tmp_path, "--", python, TRAIN, "--steps", 6)
    answer = report(tmp_path)
    assert (answer["format"], answer["window"]["steps"]) == ("samples", 5)
    assert note_codes(tmp_path) == ["short_program", "sampled"] and only_trace(tmp_path)["sampled"]
    assert any(each["name"].endswith("): prepare_batch") for each in answer["functions"])


@pytest.mark.parametrize(("end", "code"), [("raise", 1), ("exit", 7), ("_exit", 7)])
@pytest.mark.thorough(after=1)
def test_an_early_end_leaves_the_whole_steps_and_its_code(tmp_path, end, code):
    done = run(tmp_path, *AT_ONCE, "--", PYTHON, TRAIN, "--steps", 4, "--end", end, code=code)
    assert len(named(events(tmp_path), "whyidle.step#")) == 3
    assert only_trace(tmp_path)["run"]["complete"]
    assert ("the program's own fault" in done.stderr) == (end == "raise")


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.thorough(after=1)
def test_a_signal_leaves_what_was_recorded(tmp_path, number):
    with started(tmp_path, *AT_ONCE, "--", PYTHON, TRAIN, "--steps", 4, "--end", "hang") as process:
        assert process.stdout.readline() == "looped\n"
        process.send_signal(number)
        assert process.wait(240) == 128 + number
    assert len(named(events(tmp_path), "whyidle.step#")) == 3


@posix
@pytest.mark.thorough
def test_a_killed_program_leaves_what_it_had_told_the_launcher(tmp_path):
    code = f"import os, runpy; runpy.run_path({str(TRAIN)!r}, run_name='__main__'); os.kill(os.getpid(), 9)"
    run(tmp_path, "--warmup", 10**6, "--", PYTHON, "-c", code, "--steps", 400, code=137)
    assert lines_seen(tmp_path, "prepare_batch")
    assert not only_trace(tmp_path)["run"]["complete"]


# While it starts, calls of a quarter of a second hold Python's lock. Then it makes steps for 4 s.
KILLED_AFTER_LONG_CALLS = """import ctypes, os, time, torch
for _ in range(12):
    ctypes.PyDLL(None).usleep(250_000)
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), 0.1)
for _ in range(200):
    time.sleep(0.02)
    optimizer.step()
os.kill(os.getpid(), 9)
"""


@posix
@pytest.mark.thorough
def test_waiting_for_pythons_lock_does_not_put_off_telling_the_launcher(tmp_path):
    program = script(tmp_path, KILLED_AFTER_LONG_CALLS)
    run(tmp_path / "capture", "--warmup", 10**6, "--", PYTHON, program, code=137)
    assert only_trace(tmp_path / "capture")["run"]["steps"] > 1


@posix
@pytest.mark.parametrize("trigger", ["signal", "file"])
@pytest.mark.thorough
def test_waits_for_a_signal_then_stops_the_program(tmp_path, trigger):
    with started(
        tmp_path,
        "--on-signal",
        "--stop",
        "--watch",
        0,
        "--steps",
        10,
        "--",
        PYTHON,
        TRAIN,
        "--until",
        tmp_path / "never",
    ) as process:
        assert process.stdout.readline() == "running\n"
        assert not (tmp_path / "capture.json").exists()
        if trigger == "signal":
            process.send_signal(signal.SIGUSR1)
        else:
            (tmp_path / "start").touch()
        assert process.wait(240) == 0
    assert len(only_trace(tmp_path)["profiled_step_ns"]) == 10


@pytest.mark.thorough
def test_the_capture_is_usable_while_the_program_goes_on(tmp_path):
    folder, end = tmp_path / "capture", tmp_path / "end"
    with started(folder, "--delay", 1, "--steps", 10, "--", PYTHON, TRAIN, "--until", end) as process:
        assert any("recorded; the program goes on" in line for line in process.stderr)
        assert len(named(events(folder), "whyidle.step#")) == 10
        assert process.poll() is None
        end.touch()
        assert process.wait(240) == 0


@pytest.mark.thorough
def test_a_delay_longer_than_the_program(tmp_path):
    done = run(tmp_path / "capture", "--delay", 3600, "--", PYTHON, TRAIN)
    assert "still waiting" in done.stderr
    assert not (tmp_path / "capture").exists()


BURSTS = """
import time, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def simulate():
    for _ in range(100):
        model(torch.ones(2))
        time.sleep(0.01)
while True:
    simulate()
    for _ in range(30):
        time.sleep(0.01)
        model(torch.ones(2)).sum().backward()
        optimizer.step()
"""


@pytest.mark.thorough
def test_when_steps_come_in_bursts_the_trace_has_steps_and_the_run_has_the_pauses(tmp_path):
    folder = tmp_path / "capture"
    run(folder, "--stop", "--watch", 4, "--", PYTHON, script(tmp_path, BURSTS))
    trace, found = only_trace(folder), events(folder)
    assert trace["step_source"] == "optimizer"
    assert max(trace["profiled_step_ns"] + trace["unprofiled_step_ns"]) < 1e9
    assert not any(named(inside(found, step), "): simulate") for step in named(found, "whyidle.step#"))
    assert part_of(report(folder), "other")["place"]["function"] == "simulate"


@pytest.mark.thorough
def test_awkward_folder_names(tmp_path):
    project = tmp_path / "données"
    project.mkdir()
    folder = tmp_path / f"a{os.pathsep}b é %p"
    run(folder, *AT_ONCE, "--", PYTHON, script(project, TRAIN.read_text(), "entraîné.py"))
    assert named(events(folder), "entraîné.py(22): prepare_batch")


@pytest.mark.thorough
def test_the_programs_own_profiler_wins(tmp_path, python):
    text = """
import torch
model = torch.nn.Linear(2, 2)
for _ in range(3):
    model(torch.ones(2))
with torch.profiler.profile() as own:
    for _ in range(20):
        model(torch.ones(2))
print(sum(event.name == "aten::ones" for event in own.events()))
"""
    done = run(tmp_path / "capture", *AT_ONCE, "--", python, script(tmp_path, text))
    assert done.stdout == "20\n"
    assert "own_profiler" in note_codes(tmp_path / "capture")


@pytest.mark.thorough
def test_a_model_still_compiles_whole_and_pickles(tmp_path):
    text = """
import pickle, torch
from whyidle.capture import annotate
class Net(torch.nn.Sequential):
    def forward(self, x):
        with annotate("inside"):
            return super().forward(x)
net = Net(torch.nn.Linear(2, 2), torch.nn.Tanh())
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
compiled = torch.compile(net, backend="eager", fullgraph=True)
for _ in range(60):
    compiled(torch.ones(2)).sum().backward()
    optimizer.step()
    schedule.step()
pickle.loads(pickle.dumps((net, optimizer.state_dict())))
print(torch._dynamo.utils.counters["stats"]["unique_graphs"])
"""
    done = run(tmp_path / "capture", "--warmup", 0, "--", PYTHON, script(tmp_path, text))
    assert done.stdout == "1\n"
    assert only_trace(tmp_path / "capture")["step_source"] == "optimizer"


def test_a_fault_of_ours_does_not_stop_the_job(tmp_path):
    code = (
        "import runpy, torch\n"
        "def refuse(*_, **__): raise OSError('disk full')\n"
        "torch.autograd.profiler.profile.export_chrome_trace = refuse\n"
        f"runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    )
    done = run(tmp_path, "--warmup", 0, "--", PYTHON, "-c", code, "--end", "exit", code=7)
    assert done.stdout == "looped\n"
    assert "went on without it: OSError: disk full" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux")
@pytest.mark.thorough
def test_a_recording_ends_when_memory_runs_short(tmp_path):
    code = (
        "import runpy, whyidle.capture.folder.machine as machine\n"
        "machine.memory = lambda: (0, 1000)\n"
        f"runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    )
    run(
        tmp_path,
        "--steps",
        10**6,
        "--stop",
        "--watch",
        0,
        "--",
        PYTHON,
        "-c",
        code,
        "--until",
        tmp_path / "never",
    )
    assert "Memory was running short" in str(description(tmp_path)["notes"])


@pytest.mark.thorough
def test_a_helper_of_the_process_that_steps_is_never_profiled(tmp_path):
    """As torch.compile's workers are: a profile would set the GPU up in them."""
    text = """
import subprocess, sys, torch
torch.nn.Identity()(torch.ones(1))
helper = "import time, torch; print(any(time.sleep(0.1) or torch.autograd.profiler._is_profiler_enabled"
subprocess.run([sys.executable, "-c", helper + " for _ in range(130)))"])
"""
    assert run(tmp_path / "capture", "--", PYTHON, script(tmp_path, text)).stdout == "False\n"
