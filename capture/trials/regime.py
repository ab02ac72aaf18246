"""Reads the settings that act too slowly for a short run's numbers to show them."""

from __future__ import annotations

import gc
import weakref
from typing import Any, Iterable

from ..functions import Stack, callers
from ..in_process.hooking import BaseAgent

OPTIMIZER_SETTINGS = ("lr", "weight_decay", "momentum", "betas", "eps")


class Regime:
    def __init__(self) -> None:
        # These are weak references, since each would keep a whole model in memory.
        self._schedulers: list[weakref.ref[Any]] = []
        self._optimizers: dict[Stack, weakref.ref[Any]] = {}  # the latest that each place has made
        self._early_collections = 0

    def install(self, torch: Any, agent: BaseAgent) -> None:
        schedulers = torch.optim.lr_scheduler
        scheduler = getattr(schedulers, "LRScheduler", None) or schedulers._LRScheduler
        agent.before(scheduler, "__init__", lambda new, *_, **__: self._schedulers.append(weakref.ref(new)))
        agent.before(torch.optim.Optimizer, "__init__", self._optimizer_made)

    def _optimizer_made(self, optimizer: Any, *_: Any, **__: Any) -> None:
        self._optimizers[callers()] = weakref.ref(optimizer)

    def first_step_ended(self) -> None:
        self._early_collections = _collections()

    def read(self) -> dict[str, Any]:
        return {
            "schedules": {
                f"{type(each).__name__}.{name}": value
                for each in _alive(self._schedulers)
                if not hasattr(each, "best")  # such a one follows the loss
                for name, value in vars(each).items()
                if type(value) in (int, float) and not name.startswith("_")
            },
            "optimizers": _settings_of(_alive(self._optimizers.values())),
            "collects": gc.isenabled() or _collections() > self._early_collections,
        }


def _alive(references: Iterable[weakref.ref[Any]]) -> list[Any]:
    return [each for each in (reference() for reference in references) if each is not None]


def _settings_of(optimizers: list[Any]) -> dict[str, list[float]]:
    """The distinct numbers of each setting, since it does not matter how the weights are grouped."""
    groups = [group for each in optimizers for group in vars(each).get("param_groups", ())]
    found = {}
    for name in OPTIMIZER_SETTINGS:
        values = [group[name] for group in groups if name in group]
        numbers = [number for each in values for number in (each if type(each) in (tuple, list) else [each])]
        if numbers and all(isinstance(number, (int, float)) for number in numbers):
            found[name] = sorted(set(map(float, numbers)))
    return found


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())
