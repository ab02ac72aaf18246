"""Python frames as ranges, for a profiler or a thread that has no Python tracer."""

from __future__ import annotations

import contextlib
import sys
import threading
from types import FrameType
from typing import Any, Callable

from ..functions import Function, frames_from, function_of
from ..owners import OURS
from .interface import End, Framework


class Frames:
    """Records the calling thread; with `all_threads`, any that Python lets us enter."""

    def __init__(self, begin: Callable[[str], End], framework: Framework, all_threads: bool) -> None:
        self._begin, self._framework = begin, framework
        self._known: dict[Function, tuple[str, bool]] = {}
        self._open: dict[int, list[tuple[FrameType, End, bool]]] = {}  # by thread
        self._stopped = False
        if sys.getprofile() is None:  # else the profiler's own tracer has the threads that exist
            if all_threads and hasattr(threading, "setprofile_all_threads"):  # from Python 3.12
                threading.setprofile_all_threads(self._event)
            sys.setprofile(self._event)
        if all_threads:
            threading.setprofile(self._event)

    def stop(self) -> None:
        """Each other thread removes its hook at its next call."""
        self._stopped = True
        if is_our_hook(sys.getprofile()):
            sys.setprofile(None)
        if is_our_hook(getattr(threading, "_profile_hook", None)):
            threading.setprofile(None)
        for frames in list(self._open.values()):
            while frames:
                self._close(frames)

    def _event(self, frame: FrameType, event: str, _: Any) -> None:
        if self._stopped:
            sys.setprofile(None)
            return
        frames = self._open.get(threading.get_ident())
        if frames is None:
            frames = self._open[threading.get_ident()] = []
            for running in reversed(frames_from(frame.f_back if event == "call" else frame)):
                self._enter(running, frames)
        if event == "call":
            self._enter(frame, frames)
        elif event == "return" and frames[-1:] and frames[-1][0] is frame:
            self._close(frames)

    def _enter(self, frame: FrameType, frames: list[tuple[FrameType, End, bool]]) -> None:
        function = function_of(frame.f_code)
        known = self._known.get(function)
        if known is None:
            known = self._known[function] = self._describe(function)
        name, in_framework = known
        # A framework's own frames are most of the calls. The outermost tells its time from the user's.
        if name and not (in_framework and frames[-1:] and frames[-1][2]):
            frames.append((frame, self._begin(name), in_framework))

    def _close(self, frames: list[tuple[FrameType, End, bool]]) -> None:
        with contextlib.suppress(IndexError):  # its thread and the one that stops may both get here
            frames.pop()[1]()

    def _describe(self, function: Function) -> tuple[str, bool]:
        if function.owner == OURS or function.is_in(("nvtx",)):
            return "", False
        telling = f"{function.path}:{function.name}"
        is_telling = any(mark in telling for mark in self._framework.telling_frames)
        return function.label(), function.is_in(self._framework.packages) and not is_telling


def is_our_hook(hook: Any) -> bool:
    """Whether a `sys.setprofile` hook is ours, or the one that torch's profiler sets for us."""
    return isinstance(getattr(hook, "__self__", None), Frames) or type(hook).__name__ == "TraceContext"
