"""Time slices that other programs took fall anywhere in a recording, and are not the fault of that place."""

import os
import subprocess
import sys
import threading
import time

import pytest

from tests import runs
from tests.simulator import MS, US
from tests.test_findings import loop, model
from tests.test_following import call
from whyidle.analyze import analyze
from whyidle.capture.folder import processes

STEPS, SLICES, SLICE_NS = 8, 12, 4 * MS


def lookups(own_stall_ms):
    """Quick calls. Every slice happens to fall on one, and once it may be slow by itself."""

    def part(sim):
        for number in range(20):
            is_hit = number in (5, 15) and sim.number < SLICES / 2
            is_slow = (sim.number, number) == (3, 10)
            call("train.py(3): look_up", 5 * US + SLICE_NS * is_hit + own_stall_ms * MS * is_slow)(sim)

    return part


def share_of_lookups(folder, core_wait_percent, own_stall_ms=0):
    """The steps compute for about 6 ms, and wait as long for a core."""
    step_ms = 12 + own_stall_ms / STEPS
    program = runs.Program()
    program.steps(20, step_ms)
    sim = loop(lookups(own_stall_ms), model(3 * US, 400), steps=STEPS)
    threads = [{"cpu_percent": 100 - core_wait_percent, "core_wait_percent": core_wait_percent}]
    report = analyze(program.write_capture(folder, sim, step_ms, threads=threads))
    assert report.unprofiled.step_ns == pytest.approx(step_ms * MS, rel=0.01)
    return sum(each.share for each in report.findings if each.place.function == "look_up")


def test_lost_slices_are_not_blamed_on_the_call_that_they_fall_in(tmp_path):
    assert share_of_lookups(tmp_path, core_wait_percent=50) == 0


def test_such_stalls_are_the_calls_own_on_a_quiet_machine(tmp_path):
    assert share_of_lookups(tmp_path, core_wait_percent=0) == pytest.approx(0.5, abs=0.1)


def test_a_stall_that_the_lost_time_does_not_explain_stays(tmp_path):
    """Of its 96 ms, half were lost like the rest. So it is half of the work."""
    assert share_of_lookups(tmp_path, core_wait_percent=50, own_stall_ms=96) == pytest.approx(0.5, abs=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread waits for a core")
def test_a_thread_that_shares_its_core_is_seen_to_wait():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        before, began = processes.thread_times(), time.monotonic()
        while time.monotonic() < began + 0.5:
            pass
        threads = processes.thread_use(before, time.monotonic() - began)
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, cores)
    [own] = [thread for thread in threads if thread["tid"] == threading.get_native_id()]
    assert own["core_wait_percent"] > 20
