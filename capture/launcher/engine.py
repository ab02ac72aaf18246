"""Chooses nsys where a framework's own profiler would record nothing of the GPU."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Sequence

from ..doctor import probe
from ..doctor.frameworks import probe_torch
from ..folder.notes import TEXTS
from ..frameworks import FRAMEWORKS, OTHER_GPU_LIBRARIES
from ..messages import say
from ..options import Options
from . import nsys
from .program import WINDOWS, interpreter, is_python

_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?import\s+([\w., ]+)", re.MULTILINE)


def choose_engine(command: Sequence[str], options: Options, windows: bool = WINDOWS) -> str | None:
    """Return the engine, or None to let each process record with the framework that makes its steps."""
    if options.engine is None and not is_python(command):
        return "nsys"
    library = _other_gpu_library(command) if options.engine is None else None
    if library is not None:
        if nsys.find(options.nsys):
            say(f"the program uses {library}, so Nsight Systems will record it.")
            return "nsys"
        say(f"the program uses {library}, whose GPU work only `--engine nsys` can record. {nsys.WHERE}")
    python = interpreter(command) if windows and options.engine in (None, "torch") else None
    torch = probe.ask(python, "torch", probe_torch) if python else {}
    if torch.get("gpu") and not torch.get("cupti"):
        if options.engine is None and nsys.find(options.nsys):
            say("this build of torch cannot record GPU kernels, so Nsight Systems will.")
            return "nsys"
        say(f"{TEXTS['device_events_missing.no_cupti']} {nsys.WHERE}")
    return options.engine


def _other_gpu_library(command: Sequence[str]) -> str | None:
    """Return a GPU library that the command's script imports, if the script imports no framework."""
    script = next((word for word in command if word.endswith(".py") and os.path.isfile(word)), None)
    try:
        text = Path(script).read_text(encoding="utf-8", errors="replace") if script else ""
    except OSError:
        return None
    modules = [
        f"{package}.{name.split()[0]}.".lstrip(".")
        for package, names in _IMPORT.findall(text)
        for name in names.split(",")
        if name.strip()
    ]

    def is_imported(name: str) -> bool:
        return any(module.startswith(f"{name}.") for module in modules)

    return None if any(map(is_imported, FRAMEWORKS)) else next(filter(is_imported, OTHER_GPU_LIBRARIES), None)
