"""The checks behind `whyidle doctor`."""

from __future__ import annotations

import platform
import re
import shutil
from typing import Any, Iterator, NamedTuple

from . import nsys, probe, smi

OK, LIMITED, MISSING = "ok", "limited", "missing"
WSL = (
    "Under WSL2 a profiler may record launches but no kernels. Update the Windows driver, and allow "
    "access to the GPU performance counters in the NVIDIA Control Panel. For nsys, add the line "
    "CuptiUseRawGpuTimestamps=false to the file that `nsys -z` names."
)


class Check(NamedTuple):
    state: str
    subject: str
    found: str
    remedy: str = ""


def check_all(python: str, given_nsys: str | None) -> Iterator[Check]:
    gpus = smi.query("gpu", "driver_version", "name")
    if gpus:
        yield Check(OK, "GPU", f"{', '.join(name for _, name in gpus)}; driver {gpus[0][0]}")
    else:
        remedy = "If there is an NVIDIA GPU, install its driver; in a container, start it with --gpus all."
        yield Check(MISSING, "GPU", "nvidia-smi shows none; the host's side can still be recorded", remedy)
    if "microsoft" in platform.release().lower():
        yield Check(LIMITED, "WSL2", platform.release(), WSL)
    facts = probe.ask(python, "python")
    if "error" in facts or _older(facts["version"], (3, 8)):
        found = f"{python}: {facts.get('error') or facts['version']}"
        yield Check(
            MISSING, "Python", found, "Recording needs Python 3.8 or later; --engine nsys works with any."
        )
    else:
        yield Check(OK, "Python", f"{facts['version']} at {python}")
        torch = probe.ask(python, "torch")
        yield check_torch(torch)
        yield check_tensorflow(probe.ask(python, "tensorflow"))
        if not facts["nvtx"] and not torch.get("cuda"):
            remedy = "Only --engine nsys needs it, for steps and ranges: pip install nvtx"
            yield Check(MISSING, "nvtx", "not installed", remedy)
    yield check_nsys(given_nsys)
    ssh = shutil.which("ssh")
    yield (
        Check(OK, "ssh", ssh) if ssh else Check(MISSING, "ssh", "not on PATH", "For --ssh, install OpenSSH.")
    )


def check_torch(facts: dict[str, Any]) -> Check:
    if not facts or "error" in facts:
        return _absent("torch", facts)
    version = facts["version"]
    if _older(version, (1, 9)):
        return Check(MISSING, "torch", f"{version} is older than 1.9", "Use --engine nsys, or upgrade torch.")
    if not facts["cuda"]:
        remedy = "To use a GPU, install a CUDA build: https://pytorch.org/get-started/locally/"
        return Check(LIMITED, "torch", f"{version} has no CUDA: records the host's side only", remedy)
    if not facts["gpu"]:
        remedy = f"Check CUDA_VISIBLE_DEVICES, and that the driver is new enough for CUDA {facts['cuda']}."
        return Check(LIMITED, "torch", f"{version} sees no GPU: records the host's side only", remedy)
    if not facts["cupti"]:
        remedy = "Use --engine nsys, or upgrade torch (Windows builds have CUPTI from about 2.7)."
        return Check(
            LIMITED, "torch", f"{version} recorded no kernel in a trial: CUPTI is absent or fails", remedy
        )
    return Check(OK, "torch", f"{version} recorded kernels in a trial")


def check_tensorflow(facts: dict[str, Any]) -> Check:
    if not facts or "error" in facts:
        return _absent("TensorFlow", facts)
    if facts["gpu"]:
        return Check(OK, "TensorFlow", f"{facts['version']} sees a GPU")
    lack = "sees no GPU" if facts["cuda"] else "has no CUDA"
    remedy = "To use a GPU: pip install 'tensorflow[and-cuda]', on Linux or WSL2."
    return Check(LIMITED, "TensorFlow", f"{facts['version']} {lack}: records the host's side only", remedy)


def check_nsys(given: str | None) -> Check:
    program = nsys.find(given)
    if program is None:
        return Check(MISSING, "nsys", "not found; needed for programs that are not Python", nsys.WHERE)
    try:
        version = re.search(r"\d{4}\.[\d.]+", nsys.call(program, "--version")[1])
    except OSError:
        version = None
    if version is None:
        return Check(MISSING, "nsys", f"{program} does not answer as Nsight Systems does", nsys.WHERE)
    return Check(OK, "nsys", f"{version.group()} at {program}")


def _absent(subject: str, facts: dict[str, Any]) -> Check:
    if facts:
        return Check(
            MISSING, subject, f"fails: {facts['error']}", "Mend or reinstall it in that interpreter."
        )
    return Check(MISSING, subject, "not in this Python; if the program uses another, name it with --python")


def _older(version: str, than: tuple[int, int]) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < than
