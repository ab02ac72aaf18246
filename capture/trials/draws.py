"""Sees whether a dataset draws random numbers, as for augmenting, and whether a later epoch gets new ones."""

from __future__ import annotations

import collections
import functools
import inspect
import json
import os
from pathlib import Path
from typing import Any, Callable

from ..in_process.hooking import BaseAgent
from . import seeds
from .edited import note_seen, seen_in


def _states() -> set[tuple[int, int | None]]:
    """Each generator's number, with its state. A worker must not use CUDA."""
    return set(enumerate(seeds.drawn(on_gpu=False)))


def watch_batches(fetchers: Any, agent: BaseAgent, folder: Path) -> None:
    """Notes `draws DATASET GENERATOR`. Each process looks at its second batch."""
    fetch = fetchers.fetch
    calls: collections.Counter[tuple[int, str]] = collections.Counter()

    @functools.wraps(fetch)
    def watched(fetcher: Any, indices: Any) -> Any:
        kind = type(fetcher.dataset).__name__
        calls[os.getpid(), kind] += 1
        before = _states() if calls[os.getpid(), kind] == 2 else None
        batch = fetch(fetcher, indices)
        for generator, _ in before - _states() if before else ():
            note_seen(folder, f"draws {kind} {generator}")
        return batch

    agent.patch(fetchers, "fetch", watched)


def for_same_sample(dataset: Any, folder: Path) -> bool | None:
    """Whether it draws for a sample that it has just read. This may change it, so the run must be over."""
    if not any(line.startswith(f"draws {type(dataset).__name__} ") for line in seen_in(folder)):
        return None
    try:
        dataset[0]
        before = _states()
        dataset[0]
    except Exception:  # it may take other keys, or work only in a worker
        return None
    return before != _states()


def watch_seeding(worker: Any, agent: BaseAgent, folder: Path) -> None:
    """Notes `repeats DATASET GENERATOR` if `worker_init_fn` leaves that the same whatever torch's seed is.

    torch gives each epoch's workers a new seed. A child of the first worker tries the function with one.
    """
    loop = worker._worker_loop

    def seed_twice(seed_worker: Any, number: int) -> None:
        info = worker.get_worker_info()
        kind = type(info.dataset).__name__
        if number or f"seeds {kind}" in seen_in(folder):
            seed_worker(number)
            return
        note_seen(folder, f"seeds {kind}")
        with_other_seed = _states_with_other_seed(info, lambda: seed_worker(number))
        seed_worker(number)
        for generator, _ in _states() & with_other_seed:
            note_seen(folder, f"repeats {kind} {generator}")

    @functools.wraps(loop)
    def watched(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(loop).bind(*args, **kwargs).arguments
        if given.get("init_fn") and hasattr(os, "fork"):
            given["init_fn"] = functools.partial(seed_twice, given["init_fn"])
        return loop(**given)

    agent.patch(worker, "_worker_loop", watched)


def _states_with_other_seed(info: Any, seed_worker: Callable[[], None]) -> set[tuple[int, int | None]]:
    """A child process does the seeding, so that this worker and its dataset stay as they are."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            object.__setattr__(info, "seed", info.seed + seeds.OTHER_SEED)
            seeds.seed_all(info.seed)
            seed_worker()
            os.write(writing, json.dumps(sorted(_states())).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading, encoding="ascii") as answer:
        return {(generator, state) for generator, state in json.loads(answer.read() or "[]")}
