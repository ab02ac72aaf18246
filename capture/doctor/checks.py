"""The checks behind `whyidle doctor`."""

from __future__ import annotations

import platform
import shutil
from typing import Any, Iterator

from ..errors import CaptureError
from ..folder import smi
from ..launcher import nsys
from ..sandbox.opening import opened
from ..sandbox.settings import LANDLOCK, OVERLAYS
from .frameworks import PROBES, check_framework
from .probe import LIMITED, MISSING, OK, Check, ask, is_older

WSL = (
    "Under WSL2 a profiler may record launches but no kernels. Update the Windows driver, and allow "
    "access to the GPU performance counters in the NVIDIA Control Panel. For nsys, add the line "
    "CuptiUseRawGpuTimestamps=false to the file that `nsys -z` names."
)


def check_all(python: str, given_nsys: str | None) -> Iterator[Check]:
    gpus = smi.query("gpu", "driver_version", "name")
    if gpus:
        yield Check(OK, "GPU", f"{', '.join(name for _, name in gpus)}; driver {gpus[0][0]}")
    else:
        remedy = "If there is an NVIDIA GPU, install its driver; in a container, start it with --gpus all."
        yield Check(MISSING, "GPU", "nvidia-smi shows none; the host's side can still be recorded", remedy)
    if "microsoft" in platform.release().lower():
        yield Check(LIMITED, "WSL2", platform.release(), WSL)
    facts = ask(python, "platform", _probe_python)
    if "error" in facts or is_older(facts["version"], (3, 8)):
        found = f"{python}: {facts.get('error') or facts['version']}"
        yield Check(
            MISSING, "Python", found, "Recording needs Python 3.8 or later; --engine nsys works with any."
        )
    else:
        yield Check(OK, "Python", f"{facts['version']} at {python}")
        answers = {name: ask(python, name, probe) for name, probe in PROBES.items()}
        for name, answer in answers.items():
            yield check_framework(name, answer)
        if not facts["nvtx"] and not answers["torch"].get("cuda"):
            remedy = "Only --engine nsys needs it, for steps and ranges: pip install nvtx"
            yield Check(MISSING, "nvtx", "not installed", remedy)
    yield check_nsys(given_nsys)
    yield check_sandbox()
    ssh = shutil.which("ssh")
    yield (
        Check(OK, "ssh", ssh) if ssh else Check(MISSING, "ssh", "not on PATH", "For --ssh, install OpenSSH.")
    )


def _probe_python() -> dict[str, Any]:
    import importlib.util
    import platform

    return {"version": platform.python_version(), "nvtx": importlib.util.find_spec("nvtx") is not None}


def check_sandbox() -> Check:
    try:
        with opened() as found:
            kind = found.sandbox and found.sandbox.kind
    except CaptureError as error:
        return Check(MISSING, "sandbox", "`whyidle try` has no scratch space", str(error))
    if kind == OVERLAYS:
        return Check(
            OK, "sandbox", "overlays in a user namespace: `whyidle try` lets a program write anywhere"
        )
    if kind == LANDLOCK:
        remedy = (
            f"A program that writes to a full path of its own choice is refused, since {found.why_no_better}."
        )
        return Check(
            LIMITED, "sandbox", "Landlock: `whyidle try` runs in a private copy of the project", remedy
        )
    remedy = f"`whyidle try` needs --ssh to a machine that has one, or --unguarded: {found.why_no_better}."
    return Check(MISSING, "sandbox", "none", remedy)


def check_nsys(given: str | None) -> Check:
    program = nsys.find(given)
    if program is None:
        return Check(MISSING, "nsys", "not found; needed for programs that are not Python", nsys.WHERE)
    try:
        version = nsys.version(program)
    except OSError:
        version = None
    if version is None:
        return Check(MISSING, "nsys", f"{program} does not answer as Nsight Systems does", nsys.WHERE)
    if library := nsys.missing_library(program):
        found = f"{version} at {program} cannot write a report: its importer lacks {library}"
        return Check(MISSING, "nsys", found, nsys.library_remedy(library))
    if fault := nsys.try_recording(program):
        return Check(MISSING, "nsys", f"{version} at {program} failed a trial: {fault}", nsys.WHERE)
    return Check(OK, "nsys", f"{version} at {program} recorded a trial")
