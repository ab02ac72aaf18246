"""Asks another interpreter what it can record."""

from __future__ import annotations

import inspect
import json
import re
import subprocess
from typing import Any, Callable, NamedTuple

OK, LIMITED, MISSING = "ok", "limited", "missing"
FAILED = "failed"  # only a trial can
_MARK = "whyidle-probe "
_SCRIPT = """from __future__ import annotations
import importlib.util, json
{source}
installed = importlib.util.find_spec({package!r}) is not None
print("\\n" + {mark!r} + json.dumps({function}() if installed else {{}}))
"""


class Check(NamedTuple):
    state: str
    subject: str
    found: str
    remedy: str = ""


def ask(python: str, package: str, probe: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """What `probe` returns there; empty without the package. In a process of its own, in case it crashes."""
    script = _SCRIPT.format(
        source=inspect.getsource(probe), package=package, mark=_MARK, function=probe.__name__
    )
    try:
        done = subprocess.run([python, "-"], input=script.encode(), capture_output=True, timeout=180)
    except (OSError, subprocess.TimeoutExpired) as error:
        return {"error": str(error)}
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            return dict(json.loads(line[len(_MARK) :]))
    said = done.stderr.decode(errors="replace").strip().splitlines()
    return {"error": said[-1] if said else f"it ended with code {done.returncode} and no answer"}


def is_older(version: str, than: tuple[int, int]) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < than
