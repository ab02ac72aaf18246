"""Starts the agent in a Python process of the command. A new framework's hooks are listed here."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..folder.files import ENTERED, leave_mark
from ..frameworks.jax import hooks as jax
from ..frameworks.tensorflow import hooks as tensorflow
from ..frameworks.torch import hooks as torch
from ..options import VARIABLE, Options
from . import agent
from .hooking import Hooks

HOOKS: dict[str, Hooks] = {
    "jax": jax.AFTER_IMPORT,
    "torch": torch.AFTER_IMPORT,
    "tensorflow": tensorflow.AFTER_IMPORT,
}


def install() -> None:
    request = json.loads(os.environ[VARIABLE])
    folder, options = Path(request["folder"]), Options(**request["options"])
    chosen = [HOOKS[options.engine]] if options.engine in HOOKS else HOOKS.values()
    hooks = {name: each[name] for each in chosen for name in each}
    if options.trial is None:
        agent.current = agent.Agent(folder, options, hooks)
    else:
        from ..trials import inside  # a recording loads no code that changes a program

        inside.begin(folder, options, hooks)
    leave_mark(folder, ENTERED)
