"""Finds the end of each update of a model, with nothing set on an optimizer or on its class.

torch wraps every optimizer's `step` in a named range, so we watch such ranges end. Its global hook for
steps would travel with a class that cloudpickle sends away, and runs while the range is still open.
"""

from __future__ import annotations

import collections
import functools
import sys
from types import FrameType
from typing import Any, Callable, Hashable

from ..interface import Listener
from . import unsafe
from .ranges import compiling

MOST_OPTIMIZERS = 10_000
MOST_CALLS_IN_FIRST_UPDATE = 256


class _Hidden:
    stepped = False  # an optimizer, inside the compiled call or the graph capture that is under way


hidden = _Hidden()


class _Updates:
    """Those of one optimizer. DeepSpeed, for one, calls it for each part of the parameters in turn."""

    def __init__(self) -> None:
        self._parts: set[Hashable] = set()  # that the present update has had
        self._previous_parts: set[Hashable] | None = None

    def begins_one(self, optimizer: Any) -> bool:
        """A call goes on with the present update if it has one of the parts that are still to come."""
        groups = [group["params"] for group in optimizer.param_groups]
        part = tuple(id(group[0]) for group in groups if len(group))
        if self._previous_parts is None:
            is_to_come = 0 < len(self._parts) < MOST_CALLS_IN_FIRST_UPDATE
        else:  # parameters that the last update did not have are replacements
            is_to_come = part in self._previous_parts
        if is_to_come and part not in self._parts:
            self._parts.add(part)
            return False
        self._previous_parts, self._parts = self._parts or None, {part}
        return True


def watch(torch: Any, listener: Listener, report: Callable[[Hashable], None]) -> None:
    base, ranges = torch.optim.Optimizer, torch.autograd.profiler.record_function
    updates: dict[int, _Updates] = collections.defaultdict(_Updates)  # by optimizer
    end_range = ranges.__exit__

    def before_init(optimizer: Any, *_: Any, **__: Any) -> None:
        if len(updates) > MOST_OPTIMIZERS:
            updates.clear()
        updates.pop(id(optimizer), None)  # those of an earlier one that had this id
        listener.optimizer_made()

    def after_step(frame: FrameType) -> None:
        optimizer, *outer = _stepping_optimizers(frame) or [None]
        if optimizer is not None and not outer and updates[id(optimizer)].begins_one(optimizer):
            report(id(optimizer))

    @functools.wraps(end_range)
    def watched_range_end(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        result = end_range(self, exc_type, exc_value, traceback)
        is_step = not compiling() and exc_type is None and self.name.startswith("Optimizer.step#")
        if is_step and not unsafe.is_unsafe(torch):
            listener.attempt(after_step, sys._getframe(1))
        return result

    listener.patch(ranges, "__exit__", watched_range_end, "optimizer")
    listener.before(base, "__init__", before_init, "optimizer")
    if hasattr(base, "_optimizer_step_code"):  # torch's empty method for profilers, called after each step

        @functools.wraps(base._optimizer_step_code)
        def watched_step_code(self: Any) -> None:  # torch's tracer reads `self` here
            hidden.stepped = True  # compiled code repeats this assignment each time that it runs

        listener.patch(base, "_optimizer_step_code", watched_step_code, "optimizer")


def _stepping_optimizers(frame: FrameType | None) -> list[Any]:
    """Those whose `step` is running on this thread, innermost first: one may wrap another."""
    found = []
    while frame is not None:
        if frame.f_code.co_name == "wrapper" and frame.f_globals.get("__name__") == "torch.optim.optimizer":
            found += frame.f_locals.get("args", ())[:1]
        frame = frame.f_back
    return found
