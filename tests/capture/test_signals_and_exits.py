"""Signals, forks and exits must end a recorded program as they end a plain one."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import parts
from tests.capture.runs import HARM, description, environment, only_trace, run, run_as_plain, script
from whyidle.capture.in_process import guard
from whyidle.capture.launcher import launch
from whyidle.capture.options import Options

PYTHON = sys.executable
slow = pytest.mark.slow
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and forks")
FROM_HARM = {"PYTHONPATH": HARM}
AT_ONCE = ("--warmup", 0, "--steps", 1000)


class Preempted(Exception):
    pass


def preempt(*_):
    raise Preempted("by the scheduler")


@pytest.fixture
def handle():
    earlier = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2)}
    yield signal.signal
    for number, handler in earlier.items():
        signal.signal(number, handler)


def test_a_signal_reaches_its_handler_when_our_work_is_done(handle):
    log = []

    def work():
        signal.raise_signal(signal.SIGUSR1)
        signal.raise_signal(signal.SIGUSR2)
        log.append("done")

    handle(signal.SIGUSR1, preempt)
    handle(signal.SIGUSR2, lambda number, frame: log.append(frame.f_code.co_filename))
    with pytest.raises(Preempted):
        guard.Guard(log.append).run(work)
    assert log == ["done", __file__]
    assert signal.getsignal(signal.SIGUSR1) is preempt


@pytest.mark.parametrize(
    ("error", "is_programs"),
    [(OSError("disk full"), False), (AssertionError(), False), (TimeoutError(), True), (SystemExit(1), True)],
)
def test_the_guard_keeps_our_errors_and_passes_on_what_was_thrown_in(error, is_programs):
    faults, passed = [], []

    def work():
        raise error

    try:
        guard.Guard(faults.append).run(work)
    except BaseException as caught:
        passed.append(caught)
    assert faults == [error] and passed == [error] * is_programs


@slow
@pytest.mark.parametrize(("argument", "options"), [("raise", ()), ("exit", ("--seconds", 1))])
@pytest.mark.thorough(after=1)
def test_a_preempted_job_hears_of_it_while_we_save(tmp_path, argument, options):
    run_as_plain(tmp_path, [PYTHON, HARM / "preempted.py", argument], *options, code=99)
    assert description(tmp_path)["engine"] == "torch"


STORM = """
import signal, time, torch
from loop import step
with torch.profiler.record_function("first"):  # torch imports a module here, and swallows any error
    raised = caught = 0
is_armed = False
def time_out(*_):
    global raised, is_armed
    if is_armed:
        raised, is_armed = raised + 1, False
        raise TimeoutError("too slow")
signal.signal(signal.SIGALRM, time_out)
signal.setitimer(signal.ITIMER_REAL, 0.007, 0.007)
end = time.monotonic() + 4
while time.monotonic() < end:
    try:
        is_armed = True
        step(0)
        is_armed = False
    except TimeoutError:
        caught += 1
        torch.set_grad_enabled(True)  # torch's own `with` blocks can be cut short too
signal.setitimer(signal.ITIMER_REAL, 0)
print(raised - caught, caught > 50)
"""


@slow
@pytest.mark.parametrize(
    "options", [("--warmup", 0), ("--seconds", 3, "--no-stacks")], ids=["steps", "window"]
)
@pytest.mark.thorough
def test_no_timeout_of_many_is_lost(tmp_path, options):
    done = run(tmp_path / "capture", *options, "--", PYTHON, script(tmp_path, STORM), env=FROM_HARM)
    assert done.stdout == "0 True\n" and "failed" not in done.stderr
    assert description(tmp_path / "capture")["engine"] == "torch"


@slow
@pytest.mark.thorough
def test_an_event_loop_hears_each_signal_once_and_a_handler_from_c_stays(tmp_path):
    text = """
import asyncio, faulthandler, os, signal, tempfile, torch
from loop import step
export = torch.autograd.profiler.profile.export_chrome_trace
def signalled_export(*args):
    os.kill(os.getpid(), signal.SIGTERM)
    export(*args)
torch.autograd.profiler.profile.export_chrome_trace = signalled_export
heard, dumps = [], tempfile.TemporaryFile()
signal.signal(signal.SIGUSR1, lambda *_: heard.append("hidden by the handler from C"))
faulthandler.register(signal.SIGUSR1, dumps)
async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, heard.append, "once")
    for _ in range(10):
        step()
        await asyncio.sleep(0.01)
asyncio.run(main())
signal.raise_signal(signal.SIGUSR1)
print(heard, dumps.tell() > 0)
"""
    done = run(
        tmp_path / "capture", "--warmup", 0, "--steps", 3, "--", PYTHON, script(tmp_path, text), env=FROM_HARM
    )
    assert done.stdout == "['once'] True\n"


@slow
@pytest.mark.thorough
def test_a_signal_that_the_program_blocks_goes_to_none_of_our_threads(tmp_path):
    text = """
import os, signal, time
from loop import step
for _ in range(9):
    step()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
time.sleep(0.2)
print(signal.sigwait([signal.SIGUSR1]), signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
    program = [PYTHON, script(tmp_path, text)]
    run_as_plain(tmp_path / "capture", program, "--warmup", 0, "--steps", 3, env=FROM_HARM)


@slow
def test_a_hung_gpu_does_not_keep_a_terminated_program_alive(tmp_path):
    text = """
import os, signal
from loop import step
import pretend_gpus as gpus
from whyidle.capture.in_process import exits
exits.LONGEST_DYING = 1
gpus.work(0)
for _ in range(3):
    step()
gpus.work(0, seconds=3600)
os.kill(os.getpid(), signal.SIGTERM)
"""
    run(
        tmp_path / "capture",
        *AT_ONCE,
        "--",
        PYTHON,
        script(tmp_path, text),
        code=143,
        env=FROM_HARM,
        timeout=200,
    )


@slow
@pytest.mark.parametrize("old", [False, True])
@pytest.mark.thorough(after=1)
def test_a_child_forked_during_and_after_the_profile_exits(tmp_path, old):
    done = run_as_plain(
        tmp_path, [parts.python_with("oldtorch") if old else PYTHON, HARM / "fork_and_exit.py"]
    )
    assert done.stdout == "3 3\n" and description(tmp_path)["engine"] == "torch"


FORKS = """
import atexit, contextlib, ctypes, os, sys
from loop import step
from whyidle.capture import profile
c = ctypes.CDLL(None)
c.fopen.restype = ctypes.c_void_p
with profile() if sys.argv[1] == "block" else contextlib.nullcontext():
    for _ in range(3):
        step()
    if os.fork() == 0:
        atexit.register(print, "Python's exit handler ran")
        c.fputs(b"C's buffer was flushed", ctypes.c_void_p(c.fopen(b"left_open", b"w")))
        raise ValueError("the child's own fault")
    print(os.waitstatus_to_exitcode(os.wait()[1]), open("left_open").read())
"""


@slow
@pytest.mark.parametrize(("mode", "options"), [("window", ("--seconds", 100)), ("block", ())])
@pytest.mark.thorough
def test_a_child_of_any_kind_of_profile_ends_in_the_usual_way(tmp_path, mode, options):
    program = [PYTHON, script(tmp_path, FORKS), mode]
    done = run(tmp_path / "capture", *options, "--", *program, env=FROM_HARM, cwd=tmp_path, timeout=200)
    assert done.stdout == "Python's exit handler ran\n1 C's buffer was flushed\n"


@slow
@pytest.mark.thorough
def test_the_main_thread_returns_while_a_daemon_trains(tmp_path):
    run_as_plain(tmp_path, [PYTHON, HARM / "daemon_trains.py"])
    assert description(tmp_path)["engine"] == "torch"


DAEMON = """
import sys, threading, time
from loop import step
done = threading.Event()
def train():
    for _ in range(4):
        step()
    done.set()
    while True:
        time.sleep(float(sys.argv[1]))
threading.Thread(target=train, daemon=True).start()
done.wait()
print("finished")
"""


@slow
@pytest.mark.parametrize("nap", [1000, 0.001], ids=["idle", "wakes_during_shutdown"])
@pytest.mark.parametrize("old", [False, True])
@pytest.mark.thorough(after=1)
def test_the_main_thread_returns_in_the_midst_of_a_daemons_profile(tmp_path, old, nap):
    program = [parts.python_with("oldtorch") if old else PYTHON, script(tmp_path, DAEMON), nap]
    run_as_plain(tmp_path / "capture", program, *AT_ONCE, env=FROM_HARM)
    if not old:  # an older torch's profile can be stopped only by its own thread
        assert len(only_trace(tmp_path / "capture")["profiled_step_ns"]) == 3


INSIDE_THE_TRACER = """
import os, signal, sys, torch
from loop import step
def hash_and_signal(tensor):
    if sys._getframe(1).f_code.co_name.endswith("step_code"):  # only torch's tracer hashes a tensor there
        os.write(2, b"inside the tracer")
        signal.raise_signal(signal.SIGTERM)
    return id(tensor)
torch.Tensor.__hash__ = hash_and_signal
if sys.argv[1] == "os._exit":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(98))
for _ in range(20):
    step()
signal.raise_signal(signal.SIGTERM)
"""


@slow
@pytest.mark.parametrize(("handler", "code"), [("os._exit", 98), ("none", 128 + signal.SIGTERM)])
@pytest.mark.thorough
def test_a_signal_ends_the_program_inside_torchs_tracer(tmp_path, handler, code):
    whyidle = [PYTHON, "-m", "whyidle.cli", "run", "-o", tmp_path / "capture", "--warmup", "0", "--"]
    command = [*whyidle, PYTHON, script(tmp_path, INSIDE_THE_TRACER), handler]
    env = {**environment(), "PYTHONPATH": str(HARM)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == code and "inside the tracer" in done.stderr


@slow
@pytest.mark.thorough
def test_200_signals_forks_and_exits_at_random_moments(tmp_path, capfd, monkeypatch):
    command = [PYTHON, str(HARM / "at_random_moments.py"), "19", "200"]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(subprocess.run, command, env=environment(), capture_output=True, text=True)
        # Not through the command, which would go on to report on each of the traces.
        code = launch.record(command, tmp_path, Options(warmup=0, steps=5))
    recorded, expected = capfd.readouterr(), plain.result().stdout.splitlines()
    assert (code, recorded.out.splitlines()) == (plain.result().returncode, expected)
    assert len(expected) == 200 and not any(line.startswith("[] ") for line in expected)
    assert recorded.err.count("profiled\n") > 50 and "failed" not in recorded.err
