"""NVIDIA Nsight Systems as a program: finding it, calling it, and checking that it works."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .program import WINDOWS

WHERE = "Nsight Systems is free, at https://developer.nvidia.com/nsight-systems. Name one with --nsys."
QUICK, SLOW = 60.0, 600.0  # the seconds allowed for a simple call, and for work on a whole report
_POSIX_HOMES = (
    "opt/nvidia/nsight-systems*/*/bin/nsys",
    "usr/local/cuda*/bin/nsys",
    "opt/nvidia/nsight-compute/*/host/target-linux-x64/nsys",
)
_WINDOWS_HOMES = (
    "NVIDIA Corporation/Nsight Systems*/target-windows-x64/nsys.exe",
    "NVIDIA Corporation/Nsight Compute*/host/target-windows-x64/nsys.exe",
)


def find(given: str | None = None, windows: bool = WINDOWS) -> str | None:
    program = shutil.which(given or "nsys")
    if given or program:
        return program
    root = Path(os.environ.get("PROGRAMFILES", "C:/Program Files") if windows else "/")
    for pattern in _WINDOWS_HOMES if windows else _POSIX_HOMES:
        found = sorted(root.glob(pattern), key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))])
        if found:
            return str(found[-1])
    return None


def call(program: str, *arguments: str, limit: float = QUICK) -> tuple[bool, str]:
    """Run a program, and return whether it succeeded and what it printed."""
    # The output goes to a file, because a daemon that nsys starts could hold a pipe open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=not WINDOWS,
        )
        try:
            process.wait(limit)
        except subprocess.TimeoutExpired:
            kill(process)
            return False, f"{os.path.basename(program)} gave no answer in {limit:g} s"
        output.seek(0)
        return process.returncode == 0, output.read().decode(errors="replace")


def kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a process, and the other processes in its group."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def version(program: str) -> str | None:
    found = re.search(r"\d{4}\.[\d.]+", call(program, "--version")[1])
    return found.group() if found else None


def report_in(folder: Path) -> Path | None:
    return next((file for kind in ("nsys-rep", "qdrep") for file in folder.glob(f"*.{kind}")), None)


def missing_library(program: str) -> str | None:
    """nsys writes its report with a second program, which may fail to load while nsys itself runs."""
    for importer in Path(program).resolve().parent.parent.glob("*/QdstrmImporter"):
        with contextlib.suppress(OSError):
            lacks = re.search(r"loading shared libraries: ([^:\s]+)", call(str(importer), "--version")[1])
            if lacks:
                return lacks[1]
    return None


def library_remedy(library: str) -> str:
    known = " On Debian and Ubuntu that is libdw1; on RHEL, elfutils-libs." if "libdw." in library else ""
    return f"Install the system package that has {library}.{known}"


def try_recording(program: str) -> str | None:
    """Record and export a program that does nothing. Returns what went wrong, if anything."""
    with tempfile.TemporaryDirectory(prefix="whyidle-") as name:
        folder = Path(name)
        output = ["--output", str(folder / "trial").replace("%", "%%")]
        usage = call(program, "profile", "--help")[1]
        said = call(program, "profile", *flags(usage), *output, sys.executable, "-S", "-c", "pass")[1]
        report = report_in(folder)
        if report is None:
            return f"it wrote no report: {last_words(said)}"
        said = call(
            program, "export", "--type=sqlite", "--output", str(folder / "trial.sqlite"), str(report)
        )[1]
        return None if (folder / "trial.sqlite").exists() else f"it exported nothing: {last_words(said)}"


def last_words(said: str) -> str:
    return " ".join(said.split())[-300:] or "it said nothing"


def flags(usage: str, windows: bool = WINDOWS) -> list[str]:
    """An unknown flag is fatal to nsys, so pass only those that its help lists."""
    kill = re.search(r"--kill=.*?(?=\n\s*(?:-\w, )?--\w|\Z)", usage, re.DOTALL)
    wanted = {
        "--trace": "cuda,nvtx" if windows or "osrt" not in usage else "cuda,nvtx,osrt",
        "--sample": "none",
        "--cpuctxsw": "none",
        "--cuda-graph-trace": "node",  # or the kernels of a graph are not recorded
        "--resolve-symbols": "false",  # or nsys would download symbols
        "--discard-environment": "true",
        "--kill": "false" if kill and "none" not in kill.group() else "none",
        "--wait": "primary",
    }
    return [f"{flag}={value}" for flag, value in wanted.items() if re.search(rf"{flag}(?![\w-])", usage)]
