"""Python frames as ranges, for profilers that record none: nsys, and torch before 1.12 or without Kineto."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Any

from . import ranges

# The framework's own frames are most of the calls and cost the most to record; its ops say enough.
_SKIPPED = tuple(f"{os.sep}{name}{os.sep}" for name in ("torch", "whyidle", "nvtx"))
_KEPT = (os.path.join("torch", "utils", "_device.py"),)


class Frames:
    def __init__(self) -> None:
        self._names: dict[CodeType, str] = {}
        self._open: list[tuple[FrameType, ranges.End]] = []
        self._ours = sys.getprofile() is None  # leave the program's own Python profiler in place
        if self._ours:
            running = []
            frame: FrameType | None = sys._getframe()
            while frame is not None:
                running.append(frame)
                frame = frame.f_back
            for frame in reversed(running):
                self._event(frame, "call", None)
            sys.setprofile(self._event)

    def stop(self) -> None:
        if self._ours:
            sys.setprofile(None)
        while self._open:
            self._open.pop()[1]()

    def _event(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            name = self._names.get(frame.f_code)
            if name is None:
                name = self._names[frame.f_code] = _name(frame.f_code)
            if name:
                self._open.append((frame, ranges.begin(name, nested=False)))
        elif event == "return" and self._open and self._open[-1][0] is frame:
            self._open.pop()[1]()


def _name(code: CodeType) -> str:
    """As torch names a frame: file(line): function."""
    path = code.co_filename
    if any(folder in path for folder in _SKIPPED) and not path.endswith(_KEPT):
        return ""
    roots = [root + os.sep for root in sys.path if root and path.startswith(root + os.sep)]
    path = path[len(max(roots, key=len, default="")) :].replace(os.sep, "/")
    return f"{path}({code.co_firstlineno}): {code.co_name}"
