"""Sets a trial up in one Python process of the command."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..folder.files import write_json
from ..in_process import agent
from ..in_process.hooking import BaseAgent, Hooks
from ..options import Options
from . import seeds, trackers
from .clock import TimingAgent
from .fixes import FIXES
from .injector import Injector
from .plan import FIRST_STEP, LOG, Plan


def begin(folder: Path, options: Options, hooks: Hooks) -> None:
    plan = Plan(**options.trial or {})
    injector = Injector(plan.source)
    injector.at_first_step(lambda: _note_first_step(folder))
    trackers.put_in(injector)
    seeds.put_in(injector, plan.other_draws)
    fixes = [FIXES[id](value) for id, value in plan.fixes]
    for fix in fixes:
        fix.put_in(injector)
    finder: BaseAgent
    if plan.steps:
        finder = TimingAgent(plan, folder, injector, hooks, fixes)
    else:
        finder = agent.current = agent.Agent(folder, options, hooks)
    finder.on_boundary.append(injector.on_boundary)
    injector.watch_imports()


def _note_first_step(folder: Path) -> None:
    with contextlib.suppress(OSError):
        write_json(folder / FIRST_STEP, {"log_size": (folder / LOG).stat().st_size})
