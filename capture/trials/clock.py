"""Times a trial's steps, with no profiler and no sampler, and stops the program after the last."""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import time
from pathlib import Path
from typing import Any, Hashable

from ..folder.files import write_json
from ..frameworks import FRAMEWORKS, likeliest
from ..frameworks.interface import Framework
from ..in_process.hooking import BaseAgent, Hooks, Listener
from ..in_process.lead import Lead
from ..marking import marks
from .fixes.fix import Fix
from .injector import Injector
from .outputs import Outputs
from .plan import MEASURED, Plan

FEWEST_TURNS = 4  # of a loader's workers, which deliver their batches in bursts
WAIT_TO_BE_KILLED = 10  # seconds; after that, the launcher is gone


class TimingAgent(BaseAgent):
    def __init__(self, plan: Plan, folder: Path, injector: Injector, hooks: Hooks, fixes: list[Fix]) -> None:
        super().__init__()
        self.observer = clock = Clock(plan, folder / MEASURED, injector, fixes)
        self.on_boundary.append(clock.outputs.add)
        marks.on_step = lambda: self.boundary("marks", None, None)
        for name, hook in hooks.items():
            injector.after_import(name, functools.partial(self._hook, hook))

    def _hook(self, hook: Any, module: Any) -> None:
        hook(module, self)


class Clock(Listener):
    def __init__(self, plan: Plan, file: Path, injector: Injector, fixes: list[Fix]) -> None:
        self._file, self._fixes = file, fixes
        self._warm_up, self._steps = plan.warm_up, plan.steps
        self.lead = Lead()
        self.lead.follow(plan.source, None)
        self._ends: list[int] = []  # of the steps so far
        self._framework = Framework()
        self.outputs = Outputs(injector, lambda: len(self._ends) + 1)

    def loader_started(self, workers: int, prefetched: int, batch_size: int | None) -> None:
        """Batches that were made ahead, during the start, would hide a slow loader."""
        if workers and not self._ends:
            self._warm_up = max(self._warm_up, prefetched + workers)
            self._steps = max(math.ceil(self._steps / workers), FEWEST_TURNS) * workers

    def boundary(self, source: str, key: Hashable, framework: str | None) -> None:
        if source != self.lead.source or (self._ends and not self.lead.is_step(source, key)):
            return
        self.lead.follow(source, key)
        if not self._ends:
            name = framework or likeliest([name for name in FRAMEWORKS if name in sys.modules])
            self._framework = FRAMEWORKS[name]() if name else Framework()
            atexit.register(self._report, is_whole=False)
        timed = len(self._ends) + 1 - self._warm_up
        if timed in (0, self._steps):
            self._framework.wait_for_gpu()
        self._ends.append(time.perf_counter_ns())
        # The other ranks stop by themselves, as they wait for this one.
        if timed == self._steps and self._report(is_whole=True):
            time.sleep(WAIT_TO_BE_KILLED)
            os._exit(1)  # with no exit handlers, which may save or upload the model

    def _report(self, is_whole: bool) -> bool:
        if self._framework.rank():
            return False
        first, warm, last = (self._ends[min(at, len(self._ends) - 1)] for at in (0, self._warm_up - 1, -1))
        measured = {
            "is_whole": is_whole,
            "steps": max(len(self._ends) - self._warm_up, 0),
            "ns": last - warm,
            "warm_up_steps": self._warm_up - 1,
            "warm_up_ns": warm - first,
            "values": self.outputs.read(),
            "are_losses": self.outputs.are_losses,
            "effects": [fix.effect() for fix in self._fixes],
        }
        write_json(self._file, measured)
        return True

    def fail(self, error: BaseException) -> None:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        os._exit(1)
