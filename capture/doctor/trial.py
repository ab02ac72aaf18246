"""`whyidle doctor --trial`: records a program with a known fault, and checks the answer."""

from __future__ import annotations

import json
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping

from ..errors import CaptureError
from ..folder.description import DESCRIPTION, claim
from ..frameworks import FRAMEWORKS
from ..frameworks.interface import Framework
from ..launcher import launch
from ..options import Options
from .probe import FAILED, LIMITED, OK, Check, answer_of

SUBJECT = "trial"
GUILTY_FUNCTION = "fetch_batch"
TOLERANCE = 0.1  # between the predicted and the measured gain, as shares of a step
LONGEST_START = 120.0  # seconds
FAULT_IN_STEPS, SHORTEST_FAULT = 2, 0.01  # so that the fix gains about two thirds, on any machine
_PREFERRED = ("torch", "jax", "tensorflow")
_NO_KERNELS = "Mend what the lines above say of the GPU's profiler, or record with --engine nsys."
_REPORT_IT = "If the machine was busy, try again. Otherwise this is a fault of whyidle's: please report it."

Report = Mapping[str, Any]  # as `whyidle report --json` prints it


def choose_framework(checks: Iterable[Check]) -> type[Framework] | None:
    """Prefer a framework that can record the GPU."""
    states = {check.subject: check.state for check in checks}
    usable = [FRAMEWORKS[name] for name in _PREFERRED if states.get(FRAMEWORKS[name].title) in (OK, LIMITED)]
    return min(usable, key=lambda framework: states[framework.title] != OK, default=None)


def run_trial(
    python: str, framework: type[Framework] | None, nsys: str | None, analyze: Callable[[Path], Report]
) -> Iterator[Check]:
    if framework is None:
        remedy = "Name the interpreter that has one with --python."
        yield Check(FAILED, SUBJECT, "not run: it needs torch, TensorFlow or JAX", remedy)
        return
    with tempfile.TemporaryDirectory(prefix="whyidle-") as scratch:
        # We run a copy, since whyidle would take a file in its own folder for its own code.
        program = shutil.copy(Path(__file__).with_name("trial_program.py"), scratch)
        command = [python, str(program), framework.name]
        plain = answer_of(command, "", LONGEST_START)
        if "error" in plain:
            remedy = f"Mend {framework.title} in that interpreter."
            yield Check(FAILED, SUBJECT, f"the program fails without whyidle: {plain['error']}", remedy)
            return
        try:
            fixed_step = _record([*command, "0"], Path(scratch, "fixed"), nsys)
            fault = max(SHORTEST_FAULT, FAULT_IN_STEPS * fixed_step)
            slow_step = _record([*command, str(fault)], Path(scratch, "slow"), nsys)
        except CaptureError as error:
            yield Check(FAILED, SUBJECT, f"{error} under whyidle", _REPORT_IT)
            return
        report = analyze(Path(scratch, "slow"))
    yield from judge(report, framework.title, plain["on_gpu"], 1 - fixed_step / slow_step)


def _record(command: list[str], folder: Path, nsys: str | None) -> float:
    """Returns the seconds of a step, as the recorder timed it before it began to profile."""
    if code := launch.record(command, claim(folder), Options(stop=True, watch=0, nsys=nsys)):
        raise CaptureError(f"the program ended with code {code}")
    traces = (
        json.loads((folder / DESCRIPTION).read_bytes())["traces"] if (folder / DESCRIPTION).exists() else []
    )
    if not traces or not traces[0].get("unprofiled_step_ns"):
        raise CaptureError("no steps were recorded")
    return statistics.fmean(traces[0]["unprofiled_step_ns"]) / 1e9


def judge(report: Report, framework: str, on_gpu: bool, measured_gain: float) -> Iterator[Check]:
    kernels = sum(device["extent"]["kernels"] for device in report["devices"])
    if not on_gpu:
        yield Check(
            LIMITED, SUBJECT, f"{framework} ran on the CPU, so the recording of kernels is not checked"
        )
    elif kernels:
        yield Check(OK, SUBJECT, f"{kernels:,} kernels of {framework} were recorded")
    else:
        yield Check(FAILED, SUBJECT, f"{framework} ran on the GPU, but no kernel was recorded", _NO_KERNELS)

    first = report["findings"][0] if report["findings"] else None
    if first is None or first["place"]["function"] != GUILTY_FUNCTION:
        blamed = f'"{first["title"]}"' if first else "nothing"
        yield Check(
            FAILED, SUBJECT, f"the fault is in {GUILTY_FUNCTION}(), but {blamed} came first", _REPORT_IT
        )
        return
    yield Check(OK, SUBJECT, f"the planted fault was found, in {GUILTY_FUNCTION}()")

    predicted = first["share"] or 0
    gains = f"its fix was predicted to save {predicted:.0%}, and saved {measured_gain:.0%}"
    if abs(predicted - measured_gain) <= TOLERANCE:
        yield Check(OK, SUBJECT, gains)
    else:
        yield Check(FAILED, SUBJECT, f"{gains}: over {TOLERANCE * 100:g} points apart", _REPORT_IT)
