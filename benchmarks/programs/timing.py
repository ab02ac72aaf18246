"""The loop that every program here runs. `../accuracy.py` sets these variables.

FIX names the fix to apply. MEASURE names a file for the true step time. DEVICE is `cuda` or `cpu`.
"""

import itertools
import json
import os
import sys
import time

FIX = os.environ.get("FIX", "")
MEASURE = os.environ.get("MEASURE")
DEVICE = os.environ.get("DEVICE", "cuda")
LONGEST_RUN = 300  # seconds; a recording stops it sooner


def steps(source=None, warm=8, period=1):
    """Yield a batch (or a number) for each step. `period` steps make one round of the program's rhythm."""
    items = itertools.count() if source is None else itertools.chain.from_iterable(itertools.repeat(source))
    if MEASURE:
        return _measured(items, warm, period)
    end = time.monotonic() + LONGEST_RUN
    return itertools.takewhile(lambda _: time.monotonic() < end, items)


def _wait_for_gpu():
    if DEVICE == "cuda":
        sys.modules["torch"].cuda.synchronize()


def _round(items, period, seconds):
    _wait_for_gpu()
    began, count = time.perf_counter(), 0
    while count == 0 or time.perf_counter() - began < seconds:
        for _ in range(period):
            yield next(items)
        count += period
    _wait_for_gpu()
    return round((time.perf_counter() - began) / count * 1e9)


def _measured(items, warm, period):
    yield from _round(items, -(-warm // period) * period, 0)
    yield from _round(items, period, 0.2)
    rounds = []
    for _ in range(3):
        rounds.append((yield from _round(items, period, 0.3)))
    with open(MEASURE, "w") as file:
        json.dump(rounds, file)
