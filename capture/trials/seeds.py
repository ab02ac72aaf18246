"""Gives each run the same random numbers, so that their losses can be compared."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from .injector import Injector

OTHER_SEED = 7919
_SEEDERS: dict[str, Callable[[Any, int], Any]] = {
    "random": lambda random, seed: random.seed(seed),
    "numpy.random": lambda random, seed: random.seed(seed),
    "torch": lambda torch, seed: torch.manual_seed(seed),
    "tensorflow": lambda tf, seed: tf.random.set_seed(seed),
}


def put_in(injector: Injector, other_draws: int) -> None:
    """A program's own seeds come later, and so stand. `other_draws` keeps only the model's first weights."""
    rank = os.environ.get("RANK", "")
    seed = int(rank) if rank.isdigit() else 0
    for name in _SEEDERS:
        injector.after_import(name, lambda module: _SEEDERS[module.__name__](module, seed))

    def in_worker(create: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        create(*args, **kwargs)
        worker = sys.modules["torch"].utils.data.get_worker_info()
        if worker is not None:
            _seed_all((worker.seed + other_draws * OTHER_SEED) % 2**32)

    if other_draws:
        injector.at_first_step(lambda: _seed_all(seed + other_draws * OTHER_SEED))
        # A worker makes its fetcher after the program's `worker_init_fn` has run.
        injector.after_import(
            "torch.utils.data._utils.fetch",
            lambda it: injector.wrap(it._BaseDatasetFetcher, "__init__", in_worker),
        )


def _seed_all(seed: int) -> None:
    for name in _SEEDERS.keys() & sys.modules.keys():
        _SEEDERS[name](sys.modules[name], seed)
