"""`at_random_moments.py SEED RUNS`: short trainings, each of which something befalls at a random moment.

Each training is a forked child, so that torch is imported once. The output does not depend on the moment.
Standard error has a line for each training that was profiled.
"""

import gc
import os
import random
import signal
import sys
import threading
import time

import torch
from loop import is_profiled, step

LATEST = 0.2  # seconds; by then a recording of a few steps has been saved
PATIENCE = 30


class Preempted(Exception):
    pass


def fail(kind):
    raise kind("from the handler")


def fork_and_wait(end):
    child = os.fork()
    if child == 0:
        end(3)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fork_and_terminate():
    child = os.fork()
    if child == 0:
        time.sleep(PATIENCE)
        os._exit(0)
    os.kill(child, signal.SIGTERM)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


results = []
HANDLERS = {
    "raises": lambda *_: fail(Preempted),
    "raises OSError": lambda *_: fail(TimeoutError),
    "raises RuntimeError": lambda *_: fail(RuntimeError),
    "calls sys.exit": lambda *_: sys.exit(99),
    "calls os._exit": lambda *_: os._exit(98),
    "sets a flag": lambda *_: results.append("flag"),
    "forks": lambda *_: results.append(fork_and_wait(os._exit)),
}
DEFAULTS = {"SIGTERM": signal.SIGTERM, "SIGHUP": signal.SIGHUP, "SIGINT": signal.SIGINT}
ON_A_THREAD = {
    "a thread calls os._exit": lambda: os._exit(97),
    "a thread forks": lambda: results.append(fork_and_wait(os._exit)),
}
IN_THE_LOOP = {
    "sys.exit": lambda: sys.exit(96),
    "os._exit": lambda: os._exit(95),
    "an error": lambda: fail(ValueError),
    "a child calls sys.exit": lambda: results.append(fork_and_wait(sys.exit)),
    "a child is terminated": lambda: results.append(fork_and_terminate()),
}


def train(event, delay, end, ready):
    if event in HANDLERS:
        signal.signal(signal.SIGTERM, HANDLERS[event])
    if event in ON_A_THREAD:
        threading.Timer(delay, ON_A_THREAD[event]).start()
    began, profiled = time.monotonic(), False
    try:
        os.write(ready, b".")
        while not results and time.monotonic() - began < PATIENCE:
            step(0.005)
            if is_profiled() and not profiled:
                profiled = os.write(2, b"profiled\n")
            if event in IN_THE_LOOP and time.monotonic() - began > delay:
                IN_THE_LOOP[event]()
    except (Exception, KeyboardInterrupt) as error:
        results.append(repr(error))
    os.write(1, f"{results} ".encode())
    end(0)


def run(event, delay, end):
    waiting, ready = os.pipe()
    child = os.fork()
    if child == 0:
        train(event, delay, end, ready)
    signal.alarm(10 * PATIENCE)  # a training that hangs then fails the test, and does not stall it
    os.read(waiting, 1)
    if event in HANDLERS or event in DEFAULTS:
        time.sleep(delay)
        os.kill(child, DEFAULTS.get(event, signal.SIGTERM))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(waiting)
    os.close(ready)
    print(f"{event}: {code}", flush=True)


if __name__ == "__main__":
    # Under nohup, or in a shell's background job, these two are ignored from the start.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with torch.profiler.record_function("first"):  # torch imports a module here, and swallows any error
        gc.freeze()  # a child then ends sooner
    chance = random.Random(int(sys.argv[1]))
    events = [*HANDLERS, *DEFAULTS, *ON_A_THREAD, *IN_THE_LOOP]
    for _ in range(int(sys.argv[2])):
        end = sys.exit if chance.random() < 0.2 else os._exit  # the first takes far longer
        run(chance.choice(events), LATEST * chance.random(), end)
