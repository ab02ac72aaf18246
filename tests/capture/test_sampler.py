"""Our thread reads the program's stacks, and must run none of its code and change none of its settings."""

import gc
import subprocess
import sys
import threading

import pytest

from tests.capture.runs import HARM, description, run, run_as_plain, script
from whyidle.capture.folder import processes
from whyidle.capture.in_process import collector
from whyidle.capture.snapshot import all_stacks, in_one_go

PYTHON = sys.executable


def test_a_thread_may_start_at_any_moment_while_the_threads_times_are_read():
    leave = threading.Event()

    def start_one(frame, event, _):
        if event == "line" and frame.f_code is processes.python_thread_times.__code__ and len(started) < 9:
            started.append(threading.Thread(target=leave.wait))
            started[-1].start()
        return start_one

    started, before = [], sys.gettrace()
    sys.settrace(start_one)
    try:
        times = processes.python_thread_times()
    finally:
        sys.settrace(before)
        leave.set()
    assert started[0].ident in times or sys.platform != "linux"


def test_each_thread_gets_its_own_frames_in_order():
    arrived, leave = threading.Barrier(4), threading.Event()

    def descend(depth):
        return descend(depth - 1) if depth else (arrived.wait(), leave.wait())

    threads = {depth: threading.Thread(target=descend, args=(depth,)) for depth in (0, 7, 30)}
    for thread in threads.values():
        thread.start()
    arrived.wait()
    stacks = all_stacks()
    leave.set()
    for depth, thread in threads.items():
        names = [position.code.co_name for position in stacks[thread.ident]]
        assert (names.count("descend"), names[-1]) == (depth + 1, "_bootstrap")
        thread.join()
    assert "test_each_thread_gets_its_own_frames_in_order" in [
        position.code.co_name for position in stacks[threading.get_ident()]
    ]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_snapshot_leaves_the_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        all_stacks()
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


# Samples a thousand times a second, and has Python switch threads and collect whenever it can.
UNDER_STRAIN = """
import gc, sys, threading, time
from whyidle.capture.in_process import watcher
watcher.SHORTEST_INTERVAL = watcher.LONGEST_INTERVAL = 0.001
sys.setswitchinterval(1e-6)
gc.set_threshold(5, 1, 1000)
samples, faults, wrong = [], [], set()
main, freed = threading.get_ident(), []
class Resource:
    def __del__(self):
        freed.append(1)
        if threading.get_ident() != main:
            wrong.add("a finalizer ran on our thread")
def use(depth):
    resource = Resource()
    if depth:
        use(depth - 1)
def make_garbage():
    cycle = Resource()
    cycle.cycle = cycle
ours = watcher.Watcher(lambda sample: samples.append(len(sample)), faults.append)
while len(samples) < 1500 and not faults:
    gc.disable()
    del freed[:]
    use(30)
    if len(freed) != 31:
        wrong.add("a variable outlived its function")
    if gc.isenabled():
        wrong.add("the collector was turned on")
    gc.enable()
    for _ in range(30):
        make_garbage()
    if not gc.isenabled():
        wrong.add("the collector was turned off")
gc.collect()  # a threshold that is set while our thread is awake can start a collection there
gc.set_threshold(123)
ours.stop()
time.sleep(0.5)
print(faults, sorted(wrong), gc.get_threshold(), max(samples))
"""


@pytest.mark.slow
def test_under_strain_no_frame_is_held_and_no_finalizer_runs_on_our_thread():
    done = subprocess.run([PYTHON, "-c", UNDER_STRAIN], capture_output=True, text=True, timeout=300)
    assert done.stdout == "[] [] (123, 1, 1000) 1\n", done.stderr


SHORT_PYTHON = """
import collections, hashlib, sys
from whyidle.capture.in_process import watcher
seen = collections.Counter()
def compute(): sum(i * i for i in range(30_000))
def let_go(data=bytes(4096)): hashlib.md5(data)  # it gives up the lock for a few microseconds
ours = watcher.Watcher(lambda samples: seen.update(each.name for each, _ in samples[0].stack), print)
while seen["<module>"] < 100:
    compute(), let_go()
sys.setswitchinterval(0.002)
while seen["<module>"] < 110:
    compute()
kept = sys.getswitchinterval()
ours.stop()
print(seen["compute"] > 95, kept, sys.getswitchinterval())
"""


@pytest.mark.slow
@pytest.mark.alone
def test_python_code_between_two_brief_calls_is_seen_and_the_programs_own_interval_stays():
    done = subprocess.run([PYTHON, "-c", SHORT_PYTHON], capture_output=True, text=True, timeout=300)
    assert done.stdout == "True 0.002 0.002\n", done.stderr


def test_a_threshold_that_is_set_at_the_last_moment_stays():
    usual = gc.get_threshold()
    try:
        in_one_go(collector.postpone())
        resuming = collector.resume()
        gc.set_threshold(123)
        in_one_go([resuming])
        assert gc.get_threshold() == (123, *usual[1:])
    finally:
        gc.set_threshold(*usual)


@pytest.mark.slow
def test_finalizers_run_on_the_programs_thread(tmp_path):
    run_as_plain(tmp_path, [PYTHON, HARM / "finalizers.py"])
    assert description(tmp_path)["engine"] == "torch"


@pytest.mark.slow
@pytest.mark.thorough
def test_the_programs_own_sleep_is_not_called_and_a_child_collects_as_usual(tmp_path):
    text = """
import gc, os, sys, threading, time
sleep, sleepers = time.sleep, set()
time.sleep = lambda seconds: (sleepers.add(threading.get_ident()), sleep(seconds))
import torch
settings = set()
for _ in range(100):
    sum(range(300_000))
    if os.fork() == 0:
        os._exit(gc.get_threshold()[0] > 10_000 or sys.getswitchinterval() < 0.001)
    settings.add(os.wait()[1])
print(sleepers - {threading.get_ident()}, settings)
"""
    assert run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)]).stdout == "set() {0}\n"


def test_the_runs_clock_never_goes_back_for_a_collection():
    """Collections start at any allocation, also between two readings of ours, and may run our code."""
    text = """
import gc, time
from whyidle.capture.in_process.whole_run.run import RunLog
from whyidle.capture.in_process.guard import Guard
run, times, guard = RunLog(time.perf_counter_ns), [], Guard(print)
def read():
    guard.run(lambda: times.append(run.now()))
class Cycle:
    def __init__(self):
        self.cycle = self
    def __del__(self):
        time.sleep(0.002)
        read()
run.collections.watch()
for threshold in range(1, 60):
    gc.set_threshold(threshold)
    Cycle()
    kept = [(read(), []) for _ in range(100)]
gc.disable()
print(run.describe(True, False)["collections"][0] > 10, min(b - a for a, b in zip(times, times[1:])) >= 0)
"""
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "True True\n"


# It prints the intervals that our thread asks for after a start-up of an hour, and after the first steps.
LONG_START_UP = """
import sys, time, torch
agent = next(module for name, module in list(sys.modules.items()) if name.endswith("in_process.agent"))
watcher = agent.current.observer._watcher
asked, sample_after = [], watcher._sampler.sample_after
watcher._sampler.sample_after = lambda seconds: asked.append(seconds) or sample_after(seconds)
def mean_interval():
    asked.clear()
    while len(asked) < 9:
        time.sleep(0.01)
    return sum(asked[1:9]) / 8
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
watcher.stage_began -= 3600
print(mean_interval())
for _ in range(3):
    optimizer.step()
print(mean_interval())
"""


@pytest.mark.slow
def test_a_long_stage_is_sampled_seldom_and_the_next_one_often_again(tmp_path):
    done = run(tmp_path / "capture", "--steps", 1000, "--", PYTHON, script(tmp_path, LONG_START_UP))
    late, anew = map(float, done.stdout.splitlines()[:2])
    assert late == pytest.approx(0.1, rel=0.2) and anew == pytest.approx(0.02, rel=0.2)
