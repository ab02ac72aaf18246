"""Sets a trial up in one Python process of the command."""

from __future__ import annotations

import os
from pathlib import Path

from ..in_process import agent
from ..in_process.hooking import BaseAgent, Hooks
from ..options import Options
from . import protection, seeds
from .clock import TimingAgent
from .fixes import FIXES
from .injector import Injector
from .plan import SCRATCH, Plan


def begin(folder: Path, options: Options, hooks: Hooks) -> None:
    plan, scratch = Plan(**options.trial or {}), Path(os.environ[SCRATCH])
    injector = Injector(plan.source)
    protection.put_in(injector, scratch, folder)
    seeds.put_in(injector, plan.other_draws)
    fixes = [FIXES[id](value) for id, value in plan.fixes]
    for fix in fixes:
        fix.put_in(injector)
    finder: BaseAgent
    if plan.steps:
        finder = TimingAgent(plan, scratch, injector, hooks, fixes)
    else:
        finder = agent.current = agent.Agent(folder, options, hooks)
    finder.on_boundary.append(injector.on_boundary)
    injector.watch_imports()
