"""The profile that TensorFlow and JAX both write."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def collect(logs: Path, stem: Path, unfinished_step: str | None) -> Path:
    """Take the profile out of the profiler's log folder."""
    trace = stem.with_suffix(".xplane.pb")
    data = next(logs.rglob("*.xplane.pb"))
    if unfinished_step:
        # The same length, so that the message's sizes still hold. Its number is the highest,
        # so it is the start of no other step's name.
        name = unfinished_step.encode()
        data.write_bytes(data.read_bytes().replace(name, name.replace(b".step#", b".rest#")))
    os.replace(data, trace)
    shutil.rmtree(logs, ignore_errors=True)
    return trace
