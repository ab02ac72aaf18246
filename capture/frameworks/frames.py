"""Python frames as ranges: for nsys, TensorFlow, and torch before 1.12 or without Kineto."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Any, Callable

from .interface import End


def _folders(*names: str) -> tuple[str, ...]:
    return tuple(f"{os.sep}{name}{os.sep}" for name in names)


_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, *_folders("nvtx"))
# A framework's own frames are most of the calls. The outermost is enough to tell its time from the user's.
_FRAMEWORKS = _folders("torch", "tensorflow", "keras", "tf_keras")
_ALWAYS = os.path.join("torch", "utils", "_device.py")  # a finding of its own


class Frames:
    def __init__(self, begin: Callable[[str], End]) -> None:
        self._begin = begin
        self._known: dict[CodeType, tuple[str, bool]] = {}
        self._open: list[tuple[FrameType, End, bool]] = []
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
            known = self._known.get(frame.f_code)
            if known is None:
                known = self._known[frame.f_code] = _describe(frame.f_code)
            name, framework = known
            if name and not (framework and self._open and self._open[-1][2]):
                self._open.append((frame, self._begin(name), framework))
        elif event == "return" and self._open and self._open[-1][0] is frame:
            self._open.pop()[1]()


def _describe(code: CodeType) -> tuple[str, bool]:
    """The name that torch would give the frame (none for ours), and whether it is a framework's."""
    path = code.co_filename
    if any(folder in path for folder in _OURS):
        return "", False
    roots = [root + os.sep for root in sys.path if root and path.startswith(root + os.sep)]
    path = path[len(max(roots, key=len, default="")) :]
    framework = (os.sep + path).startswith(_FRAMEWORKS) and path != _ALWAYS
    return f"{path.replace(os.sep, '/')}({code.co_firstlineno}): {code.co_name}", framework
