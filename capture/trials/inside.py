"""Sets a trial up in one Python process of the command."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ..folder.files import write_json
from ..in_process import agent
from ..in_process.hooking import BaseAgent, Hooks
from ..in_process.patches import ImportHook
from ..marking import marks
from ..options import Options
from . import edited, seeds, trackers
from .clock import Clock
from .plan import FIRST_STEP, LOG, Plan


def begin(folder: Path, options: Options, hooks: Hooks) -> None:
    plan = Plan(**options.trial or {})
    groups = [trackers.AFTER_IMPORT, seeds.hooks(plan)]
    if plan.steps:
        finder = BaseAgent()
        finder.observer = clock = Clock(plan, folder, finder.origins)
        finder.on_boundary.append(clock.witness.add_result)
        marks.on_step = lambda: finder.boundary("marks", None, None)
        watchers: Hooks = {"torch": clock.witness.install, "torch.utils.data": clock.loaders.install}
        groups += [hooks, watchers, edited.AFTER_IMPORT]
    else:
        finder = agent.current = agent.Agent(folder, options, hooks)
    boundaries_to_come = 2 if plan.source == "marks" else 1  # a mark may stand at the top of the loop

    def count_down_to_first_step(source: str, _: Any) -> None:
        nonlocal boundaries_to_come
        boundaries_to_come -= source == plan.source
        if source == plan.source and not boundaries_to_come:
            seeds.draw_others(plan)
            with contextlib.suppress(OSError):
                write_json(folder / FIRST_STEP, {"log_size": (folder / LOG).stat().st_size})

    def run_hooks(module: Any) -> None:
        for group in (group for group in groups if module.__name__ in group):
            group[module.__name__](module, finder)

    finder.on_boundary.append(count_down_to_first_step)
    ImportHook({name for group in groups for name in group}, lambda _: None, run_hooks).catch_up()
    edited.watch(plan, folder)
