"""Prints how many times as long a step of 1 ms takes, SECONDS after the recording. `run.py` starts this.

whyidle run -- python benchmarks/tiny_step.py SECONDS

Two processes differ by more than that. So this one takes turns with whyidle's hooks and thread switched off.
"""

import contextlib
import statistics
import sys
import threading
import time

import torch

from whyidle.capture.in_process import agent
from whyidle.capture.in_process.whole_run import sampler

STEP_SECONDS = 0.001
# A round is long enough to hold what whyidle does only now and then, such as writing its status.
ROUNDS, TURNS_IN_A_ROUND = 11, 10
STEPS, SETTLING_STEPS = 200, 40

torch.set_num_threads(1)
model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(8)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
batch = torch.ones(4, 16)
observer, patches = agent.current.observer, agent.current._patches


def seconds_for(steps):
    began = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    return time.perf_counter() - began


def settled_step():
    seconds_for(SETTLING_STEPS)
    return seconds_for(STEPS) / STEPS


def hold_while_off(samples, on_sample=observer._watcher._on_sample):
    if not is_on.is_set():
        sampler.restore_switch()
        is_on.wait()
    on_sample(samples)


@contextlib.contextmanager
def switched_off():
    is_on.clear()
    began = time.monotonic()
    patches.remove(["optimizer"])
    with observer.run.for_profiler():  # or the run would take this time for a pause
        yield
    patches.put_back(["optimizer"])
    observer._publish_at += time.monotonic() - began
    observer._watcher.stage_began = time.monotonic() - float(sys.argv[1])  # this sets the rate of sampling
    is_on.set()


def one_round():
    plain = recorded = 0
    for _ in range(TURNS_IN_A_ROUND):
        with switched_off():
            plain += settled_step()
        recorded += settled_step()
    return recorded / plain


while not observer.recorder.is_at_rest():
    seconds_for(STEPS)
is_on = threading.Event()
observer._watcher._on_sample = hold_while_off
with switched_off():
    while min(seconds_for(1) for _ in range(50)) < STEP_SECONDS:
        model.append(torch.nn.Linear(16, 16))
        optimizer.param_groups[0]["params"] += model[-1].parameters()
print(statistics.median(one_round() for _ in range(ROUNDS)))
assert observer.run.steps > ROUNDS * TURNS_IN_A_ROUND * STEPS and not observer.has_ended
