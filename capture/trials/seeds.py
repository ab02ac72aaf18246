"""Gives each run the same random numbers, so that their results can be compared."""

from __future__ import annotations

import functools
import os
import sys
import zlib
from typing import Any, Callable

from ..in_process.hooking import BaseAgent, Hooks
from .plan import Plan

OTHER_SEED = 7919
_SEEDERS: dict[str, Callable[[Any, int], Any]] = {
    "random": lambda random, seed: random.seed(seed),
    "numpy.random": lambda random, seed: random.seed(seed),
    "torch": lambda torch, seed: torch.manual_seed(seed),
    "tensorflow": lambda tf, seed: tf.random.set_seed(seed),
}


def hooks(plan: Plan) -> Hooks:
    """A program's own seeds come later, and so stand."""
    draw_once = functools.lru_cache(maxsize=None)(lambda: draw_others(plan))

    def seed(module: Any, agent: BaseAgent) -> None:
        _SEEDERS[module.__name__](module, _rank())
        if module.__name__ == "torch" and plan.other_draws:
            # A worker makes its fetcher after the program's `worker_init_fn` has run.
            agent.before(module.utils.data._utils.fetch._BaseDatasetFetcher, "__init__", in_worker)
            if plan.draws_from == "optimizer":
                agent.before(module.optim.Optimizer, "__init__", lambda *_, **__: draw_once())
            elif plan.draws_from == "loader":
                agent.before(module.utils.data.DataLoader, "__iter__", lambda _: draw_once())

    def in_worker(*_: Any, **__: Any) -> None:
        worker = sys.modules["torch"].utils.data.get_worker_info()
        if worker is not None:
            draw_others(plan, worker.seed)

    return dict.fromkeys(_SEEDERS, seed)


def draw_others(plan: Plan, seed: int | None = None) -> None:
    if plan.other_draws:
        seed_all((seed or _rank()) + plan.other_draws * OTHER_SEED)


def seed_all(seed: int) -> None:
    for name in _SEEDERS.keys() & sys.modules.keys():
        _SEEDERS[name](sys.modules[name], seed % 2**32)


def _rank() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdigit() else 0


def drawn(on_gpu: bool = True) -> list[int | None]:
    """A checksum of each generator's state, torch's last. Runs that agree on these drew the same numbers."""
    random, numpy, torch = map(sys.modules.get, ("random", "numpy.random", "torch"))
    generators = (
        [torch.default_generator, *(torch.cuda.default_generators if on_gpu else ())] if torch else []
    )
    states = [
        random and random.getstate(),
        numpy and (numpy.get_state()[1].tolist(), numpy.get_state()[2]),
        [each.get_state().tolist() for each in generators],
    ]
    return [zlib.crc32(repr(state).encode()) if state else None for state in states]
