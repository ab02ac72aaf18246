"""Asks another interpreter what it can record."""

from __future__ import annotations

import inspect
import json
import re
import subprocess
from typing import Any, Callable, NamedTuple

OK, LIMITED, MISSING = "ok", "limited", "missing"
FAILED = "failed"  # only the checks of a trial can fail
_MARK = "whyidle-probe "  # begins the line with the answer; trial_program.py prints it too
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
    """Run `probe` in a process of its own, since it may crash. Without the package, the answer is empty."""
    script = _SCRIPT.format(
        source=inspect.getsource(probe), package=package, mark=_MARK, function=probe.__name__
    )
    return answer_of([python, "-"], script, limit=180)


def answer_of(command: list[str], given: str, limit: float) -> dict[str, Any]:
    """Run a command with `given` as its input. Return the JSON that it prints, or else an `error`."""
    try:
        done = subprocess.run(command, input=given.encode(), capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return {"error": f"it did not end in {limit:g} s"}
    except OSError as error:
        return {"error": str(error)}
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            return dict(json.loads(line[len(_MARK) :]))
    said = done.stderr.decode(errors="replace").strip().splitlines()
    return {"error": said[-1] if said else f"it ended with code {done.returncode} and no answer"}


def is_older(version: str, than: tuple[int, int]) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < than
