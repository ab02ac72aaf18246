"""Writes a trace from sampled stacks, for a program in which no profiler ran."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from typing import Any

from ..marking.ranges import STEP

NAME = "sampled.trace.json.gz"
FEWEST_SAMPLES = 10  # of a program with no steps: fewer say nothing
WARM_UP_STEPS = 2  # are left out, if enough remain


def is_worth_writing(timeline: dict[str, Any]) -> bool:
    samples = len(timeline["samples"])
    return samples >= FEWEST_SAMPLES or (samples > 0 and len(timeline["step_ends"]) > 1)


def write(path: Path, timeline: dict[str, Any], pid: int) -> list[int]:
    """Returns the lengths of its steps."""
    ends = timeline["step_ends"]
    ends = ends[WARM_UP_STEPS:] if len(ends) > 3 * WARM_UP_STEPS else ends
    steps, names = list(zip(ends, ends[1:])), timeline["names"]
    spans = [("user_annotation", f"{STEP}#{number}", *step) for number, step in enumerate(steps)]
    spans += [("python_function", names[name], began, ended) for name, began, ended in _frames(timeline)]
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
    return [ended - began for began, ended in steps]


def _frames(timeline: dict[str, Any]) -> list[list[int]]:
    """Name, start and end of each: a frame lasts while one sample after another has it."""
    frames: list[list[int]] = []
    running: list[list[int]] = []
    for began, ended, stack in timeline["samples"]:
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
