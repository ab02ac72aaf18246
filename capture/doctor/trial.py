"""`whyidle doctor --trial`: records a program with a known fault, and checks the answer."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping

from ..folder.description import DESCRIPTION, claim
from ..frameworks import FRAMEWORKS
from ..frameworks.interface import Framework
from ..launcher import launch
from ..options import Options
from .probe import FAILED, LIMITED, OK, Check, answer_of

SUBJECT = "trial"
GUILTY_FUNCTION = "fetch_batch"
TOLERANCE = 0.1  # between the predicted and the measured gain, as shares of a step
LONGEST_TIMING = 120.0  # seconds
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
        timed = answer_of(command, "", LONGEST_TIMING)
        if "error" in timed:
            remedy = f"Mend {framework.title} in that interpreter."
            yield Check(FAILED, SUBJECT, f"the program fails without whyidle: {timed['error']}", remedy)
            return
        folder = claim(Path(scratch, "capture"))
        code = launch.record([*command, str(timed["fault"])], folder, Options(stop=True, watch=0, nsys=nsys))
        if code or not (folder / DESCRIPTION).exists():
            found = f"the program ended with code {code}" if code else "nothing was recorded"
            yield Check(FAILED, SUBJECT, f"{found} under whyidle", _REPORT_IT)
            return
        report = analyze(folder)
    yield from judge(report, framework.title, timed["on_gpu"], timed["gain"])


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
