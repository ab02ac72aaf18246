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

from ...functions import frames_from
from ...in_process.hooking import BaseAgent
from . import unsafe
from .ranges import compiling
from .roles import Roles

MOST_OPTIMIZERS = 10_000
MOST_CALLS_IN_FIRST_UPDATE = 256


class _Hidden:
    stepped = False  # whether an optimizer has stepped inside the present compiled call or graph capture
    captured: int | None = None  # the role of that optimizer, in a graph capture


hidden = _Hidden()


class _Updates:
    """The updates of one optimizer. DeepSpeed, for one, calls it for each part of the parameters in turn."""

    def __init__(self) -> None:
        self._parts: set[Hashable] = set()  # that the present update has had
        self._previous_parts: set[Hashable] | None = None

    def has_one_part(self) -> bool:
        return len(self._previous_parts or ()) == 1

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


def watch(torch: Any, agent: BaseAgent, report: Callable[[Hashable], None]) -> None:
    base, ranges = torch.optim.Optimizer, torch.autograd.profiler.record_function
    updates: dict[int, _Updates] = collections.defaultdict(_Updates)  # by optimizer
    end_range, roles = ranges.__exit__, Roles()
    plain: dict[Hashable, int] = {}  # the role for each call that is known to be a whole update

    def before_init(optimizer: Any, *_: Any, **__: Any) -> None:
        if len(updates) > MOST_OPTIMIZERS:
            updates.clear()
        plain.clear()
        updates.pop(id(optimizer), None)  # an earlier optimizer may have had this id
        roles.made(optimizer)
        agent.observer.optimizer_made()

    def after_step(frame: FrameType) -> None:
        stepping = [each for each in map(_optimizer_at, frames_from(frame)) if each is not None]
        optimizer, *outer = stepping or [None]  # one may wrap another
        if optimizer is not None and not outer and updates[id(optimizer)].begins_one(optimizer):
            role = roles.of(optimizer)
            agent.origins.optimizer_stepped(optimizer, role)
            if updates[id(optimizer)].has_one_part():
                plain[_call_at(frame)] = role
            report(role)

    def after_captured_step(frame: FrameType) -> None:
        optimizer = _optimizer_at(frame)
        hidden.captured = None if optimizer is None else roles.of(optimizer)

    @functools.wraps(end_range)
    def watched_range_end(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        result = end_range(self, exc_type, exc_value, traceback)
        is_step = not compiling() and exc_type is None and self.name.startswith("Optimizer.step#")
        if is_step and not unsafe.is_unsafe(torch):
            frame = sys._getframe(1)
            call = _call_at(frame)
            if call and call in plain:  # this is most steps of a run, so it must be quick
                report(plain[call])
            else:
                agent.attempt(after_step, frame)
        elif is_step and unsafe.graphs.capturing:
            agent.attempt(after_captured_step, sys._getframe(1))
        return result

    agent.patch(ranges, "__exit__", watched_range_end, "optimizer")
    agent.before(base, "__init__", before_init, "optimizer")
    if hasattr(base, "_optimizer_step_code"):  # torch's empty method for profilers, called after each step

        @functools.wraps(base._optimizer_step_code)
        def watched_step_code(self: Any) -> None:  # torch's tracer reads `self` here
            hidden.stepped = True  # compiled code repeats this assignment each time that it runs

        agent.patch(base, "_optimizer_step_code", watched_step_code, "optimizer")


def _optimizer_at(frame: FrameType) -> Any:
    """The optimizer whose `step` torch wraps in this frame, if any."""
    is_wrapper = (
        frame.f_code.co_name == "wrapper" and frame.f_globals.get("__name__") == "torch.optim.optimizer"
    )
    return next(iter(frame.f_locals.get("args", ())), None) if is_wrapper else None


def _call_at(frame: FrameType) -> tuple[int, int] | None:
    """The ids of the optimizer, and of the code that calls its `step`, past a scheduler's wrapper."""
    optimizer, caller = _optimizer_at(frame), frame.f_back
    while caller and caller.f_code.co_name == "wrapper" and _optimizer_at(caller) is None:
        caller = caller.f_back
    return (id(optimizer), id(caller.f_code)) if optimizer is not None and caller else None
