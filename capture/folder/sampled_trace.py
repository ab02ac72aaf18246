"""Writes a trace from sampled stacks, for a program in which no profiler ran."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple

from ..in_process.whole_run.pace import Pace
from ..marking.ranges import STEP

NAME = "sampled.trace.json.gz"
FEWEST_SAMPLES = 10  # in a program with no steps, fewer samples say nothing
MOST_SAMPLES = 400
WARM_UP_STEPS = 2  # this many first steps are left out, if enough steps remain
FEWEST_STEPS = 3  # a pause ends the trace only after this many steps


class Excerpt(NamedTuple):
    samples: list[tuple[int, int, list[str]]]  # each one's start, its end, and its frames
    steps: list[tuple[int, int]]  # each one's start and end

    def is_worth_writing(self) -> bool:
        return len(self.samples) >= (1 if self.steps else FEWEST_SAMPLES)


def choose(samples_file: Path) -> Excerpt:
    """The first steps, as the thread that makes them ran them. With no steps, that thread's last samples."""
    run = json.loads(gzip.decompress(samples_file.read_bytes()))
    names = [function["name"] for function in run["functions"]]
    samples = []
    ended = 0
    for time, ns, _, threads in run["samples"]:
        began, ended = max(time - ns, ended), time
        own = [stack for stack, thread, *_ in threads if thread == run["step_thread"]]
        frames = [names[function] for function, _ in run["stacks"][own[0]]] if own else []
        samples.append((began, ended, frames))
    steps = _first_steps(run)
    if not steps:
        working = [each for each in samples if each[2] and not any("<frozen importlib" in f for f in each[2])]
        return Excerpt(working[-MOST_SAMPLES:], [])
    samples = [each for each in samples if each[1] > steps[0][0] and each[0] < steps[-1][1]][:MOST_SAMPLES]
    if len(samples) == MOST_SAMPLES:
        steps = [step for step in steps if step[1] <= samples[-1][1]]
    return Excerpt(samples, steps)


def _first_steps(run: dict[str, Any]) -> list[tuple[int, int]]:
    """Return the steps before the first pause. A very long run gives none, since its steps are grouped."""
    steps: list[tuple[int, int]] = []
    pace, began = Pace(), run["first_step_ns"]
    for _, _, ns, _ in run["step_rows"] if run["steps_per_group"] == 1 else ():
        if pace.add(ns) < ns and len(steps) >= FEWEST_STEPS:
            break
        steps.append((began, began + ns))
        began += ns
    return steps[WARM_UP_STEPS:] if len(steps) >= 3 * WARM_UP_STEPS else steps


def write(path: Path, excerpt: Excerpt, pid: int) -> None:
    spans = [("user_annotation", f"{STEP}#{number}", *step) for number, step in enumerate(excerpt.steps)]
    spans += [("python_function", name, began, ended) for name, began, ended in _frames(excerpt)]
    events = [
        {
            "ph": "X",
            "cat": kind,
            "name": name,
            "pid": pid,
            "tid": pid,
            "ts": began / 1e3,
            "dur": (ended - began) / 1e3,
        }
        for kind, name, began, ended in spans
    ]
    path.write_bytes(gzip.compress(json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()))


def _frames(excerpt: Excerpt) -> list[list[Any]]:
    """Name, start and end of each: a frame lasts while one sample after another has it."""
    frames: list[list[Any]] = []
    running: list[list[Any]] = []
    for began, ended, stack in excerpt.samples:
        kept = 0
        while kept < min(len(running), len(stack)) and running[kept][0] == stack[kept]:
            kept += 1
        # Each starts just inside its caller, so that a reader can tell which is which.
        new = [[name, began + depth, ended] for depth, name in enumerate(stack[kept:], kept)]
        frames += new
        running = running[:kept] + new
        for depth, frame in enumerate(running):
            frame[2] = max(frame[1], ended - depth)
    return frames
