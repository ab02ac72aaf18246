"""Watches each DataLoader: its epochs, and whether its dataset changes, shards or draws random numbers."""

from __future__ import annotations

import contextlib
import functools
import os
import types
from pathlib import Path
from typing import Any, Callable, ContextManager

from ..in_process.hooking import BaseAgent
from ..in_process.origins import Origins
from . import draws, edited
from .state import state_of

MOST_LOOKS = 8  # at one dataset while the steps are timed. One more follows at the end.


class _Watch:
    def __init__(self, loader: Any, entry: dict[str, Any]) -> None:
        # Keeping the loader itself would keep its workers alive.
        self.copied = types.SimpleNamespace(dataset=loader.dataset, collate_fn=loader.collate_fn)
        self.entry, self._has_workers = entry, bool(loader.num_workers)
        self.batches = self.looks = 0  # the batches are those of the present pass
        self.steps_before = 0  # that pass
        self.sampler = type(getattr(loader.batch_sampler, "sampler", None)).__name__
        self.is_in_pass = False
        self._state = state_of(self.copied)
        # A file that the dataset opens for its first sample is opened by each worker for itself.
        self._files = {name for name, value in self._state.items() if value.is_file}
        for name in (name for name, value in self._state.items() if value.is_connection):
            entry.setdefault("shared_connection", name)
        entry["functions"] = sorted({value.function for value in self._state.values()} - {""})

    def look(self) -> None:
        """Note what has changed since the last look. With workers, it was not changed by reading."""
        before, self._state = self._state, state_of(self.copied)
        is_read = self.is_in_pass and not self._has_workers
        for name, value in self._state.items() if self.looks else ():
            if before.get(name) == value:
                continue
            if value.is_file and is_read and name in self._files:
                self.entry.setdefault("shared_file", name)
            elif not value.is_file and not (is_read and value.is_librarys_own):
                self.entry.setdefault("changes_as_read" if is_read else "changes_later", name or "content")
        self.looks += 1


class Loaders:
    def __init__(
        self,
        origins: Origins,
        folder: Path,
        off_the_clock: Callable[[], ContextManager[None]],
        steps: Callable[[], int],
    ) -> None:
        self._origins, self._folder, self._off_the_clock = origins, folder, off_the_clock
        self._steps = steps
        self._watches: dict[int, _Watch] = {}  # by the id of the loader's entry
        self._watch_of: dict[int, _Watch] = {}  # by the id of an iterator

    def install(self, data: Any, agent: BaseAgent) -> None:
        begin, iterators = data.DataLoader.__iter__, data.dataloader._BaseDataLoaderIter
        fetch = iterators.__next__

        @functools.wraps(begin)
        def watched_begin(loader: Any) -> Any:
            watch = self._begin_pass(loader, isinstance(loader.dataset, data.IterableDataset))
            iterator = begin(loader)
            self._watch_of[id(iterator)] = watch
            return iterator

        @functools.wraps(fetch)
        def watched_fetch(iterator: Any) -> Any:
            watch = self._watch_of.get(id(iterator))
            try:
                batch = fetch(iterator)
            except StopIteration:
                if watch and watch.is_in_pass:
                    watch.entry.setdefault("batches", watch.batches)
                    self._look(watch, is_in_pass=False)
                raise
            if watch:
                watch.batches += 1
                if self._steps() > watch.steps_before:
                    watch.entry["sampler_of_steps"] = watch.sampler
                if not watch.looks:  # only now, since a dataset may open its files for its first sample
                    self._look(watch, is_in_pass=True)
            return batch

        agent.patch(data.DataLoader, "__iter__", watched_begin)
        agent.patch(iterators, "__next__", watched_fetch)
        self._watch_sharding(data._utils.worker.WorkerInfo, agent)
        draws.watch_batches(data._utils.fetch._MapDatasetFetcher, agent, self._folder)
        draws.watch_seeding(data._utils.worker, agent, self._folder)

    def _begin_pass(self, loader: Any, is_stream: bool) -> _Watch:
        entry = self._origins.loader_used(loader)
        entry["is_stream"] = is_stream
        with contextlib.suppress(TypeError, NotImplementedError):
            if not is_stream and "batches" not in entry:
                entry["batches"] = len(loader)
        watch = self._watches.get(id(entry))
        if watch is None or watch.copied.dataset is not loader.dataset:
            with self._off_the_clock():
                watch = self._watches[id(entry)] = _Watch(loader, entry)
        if watch.looks:
            watch.is_in_pass = False
            self._look(watch, is_in_pass=True)
        watch.batches, watch.steps_before = 0, self._steps()
        return watch

    def _look(self, watch: _Watch, is_in_pass: bool) -> None:
        if watch.looks < MOST_LOOKS:
            with self._off_the_clock():
                watch.look()
        watch.is_in_pass = is_in_pass

    def look_at_datasets(self) -> None:
        for watch in self._watches.values():
            watch.look()
        for watch in self._watches.values():
            watch.entry["draws_again"] = draws.for_same_sample(watch.copied.dataset, self._folder)

    def _watch_sharding(self, worker_info: Any, agent: BaseAgent) -> None:
        """A stream cannot take its share of the samples unless it asks how many workers there are."""
        told: set[int] = set()

        def read(info: Any, name: str) -> Any:
            if name == "num_workers" and os.getpid() not in told:
                told.add(os.getpid())
                edited.note_seen(self._folder, f"shards {type(info.dataset).__name__}")
            return object.__getattribute__(info, name)

        agent.patch(worker_info, "__getattribute__", read)
