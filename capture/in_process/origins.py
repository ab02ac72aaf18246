"""Where the program made its loaders, models and optimizers, and used them. Edits start from these."""

from __future__ import annotations

import functools
import itertools
import os
import zlib
from typing import Any, Hashable, Iterable

from .. import owners
from ..functions import Stack, callers

MOST_ENTRIES, MOST_MADE, MOST_FILES = 50, 20_000, 500


class Origins:
    def __init__(self) -> None:
        self._folder = os.path.realpath(".")
        self._made: dict[int, tuple[str, Stack]] = {}  # by id: each model's and optimizer's class and stack
        self._loader_of: dict[int, dict[str, Any]] = {}
        self._entries: dict[Hashable, dict[str, Any]] = {}

    def _entry(self, key: Hashable, what: str, thing: Any, **facts: Any) -> dict[str, Any]:
        entry = {"what": what, "kind": type(thing).__name__, **facts}
        return self._entries.setdefault(key, entry) if len(self._entries) < MOST_ENTRIES else entry

    def made(self, thing: Any, *_: Any, **__: Any) -> None:
        if len(self._made) < MOST_MADE:
            self._made[id(thing)] = type(thing).__name__, _users_stack()

    def _where_made(self, thing: Any) -> Stack:
        """A copy is made with no `__init__`, and may have the id of something older."""
        kind, stack = self._made.get(id(thing), ("", ()))
        return stack if kind == type(thing).__name__ else ()

    def knows(self, model: Any, with_gradients: bool) -> bool:
        return (id(model), with_gradients) in self._entries or len(self._entries) > MOST_ENTRIES // 2

    def model_called(self, model: Any, with_gradients: bool) -> None:
        key = (id(model), with_gradients)
        for weights in itertools.islice(model.parameters(), 1):  # a loss or a transform has none
            is_torchs = type(model).__module__.startswith("torch.nn.modules")
            entry = self._entry(key, "model", model, made=self._where_made(model), used=_users_stack())
            entry.update(device=weights.device.type, trains=with_gradients, is_torchs=is_torchs)

    def optimizer_stepped(self, optimizer: Any, role: int) -> None:
        if role not in self._entries:
            settings = {name: 1 if optimizer.defaults.get(name) else 0 for name in ("fused", "foreach")}
            is_torchs = type(optimizer).__module__.startswith("torch.optim")
            made = self._where_made(optimizer)
            self._entry(role, "optimizer", optimizer, made=made, settings=settings, is_torchs=is_torchs)

    def anomaly_detection_set(self, setter: Any, mode: Any = True, *_: Any, **__: Any) -> None:
        if mode and len(self._entries) < MOST_ENTRIES:
            stack = _users_stack()
            self._entry(stack[-1:], "anomaly_detection", setter, made=stack)

    def loader_made(self, loader: Any, /, dataset: Any = None, *_: Any, **__: Any) -> None:
        """Loaders that one line makes again and again, as in each epoch, share an entry."""
        stack, kind = _users_stack(), type(dataset).__name__
        entry = self._entry((stack, type(loader).__name__, kind), "loader", loader, made=stack, dataset=kind)
        entry.update(dataset_id=id(dataset), times_made=entry.get("times_made", 0) + 1)
        while type(dataset).__name__ == "Subset" and "dataset" in vars(dataset):  # as from random_split()
            dataset = vars(dataset)["dataset"]
        entry["whole_dataset"] = type(dataset).__name__
        if len(self._loader_of) < MOST_MADE:
            self._loader_of[id(loader)] = entry

    def loader_used(self, loader: Any) -> dict[str, Any]:
        entry = self._loader_of.get(id(loader), {})
        if "used" not in entry:
            names = ("num_workers", "persistent_workers", "pin_memory")
            entry.update(used=_users_stack(), settings={name: int(getattr(loader, name)) for name in names})
            size = getattr(loader.batch_sampler, "batch_size", None)
            entry["batch_size"] = size if type(size) is int else 1
        return entry

    def pass_begun(self, loader: Any) -> None:
        entry = self.loader_used(loader)
        entry["passes"] = entry.get("passes", 0) + bool(loader.num_workers)

    def batch_seen(self, dataset: Any, tensors: int, widths: tuple[int, int] | None) -> None:
        for entry in [each for each in self._entries.values() if each.get("dataset_id") == id(dataset)][:1]:
            entry["tensors"] = tensors
            if widths:
                entry["widths"] = [*entry.get("widths", ()), widths]

    def describe(
        self, loop: Stack = (), sampled: Iterable[Stack] = (), with_files: bool = False
    ) -> dict[str, Any]:
        """`loop` is the stack at a step's end, and `sampled` are those that were seen from then on.

        A report shows lines of the files that are listed, so none is if the user wants no source in it.
        """
        files = owners.users_files()[:MOST_FILES] if with_files else []
        entries = [
            {name: self._lines(value) if name in ("made", "used") else value for name, value in each.items()}
            for each in map(dict, list(self._entries.values()))
        ]
        in_loop = {frame for stack in sampled for frame in stack if frame[0].owner == owners.USER}
        return {
            "folder": self._folder,
            "files": {self._name_of(path): _checksum(path) for path in files},
            "entries": entries,
            "loop": self._lines(loop),
            "lines_in_loop": sorted(self._lines(in_loop)),
        }

    def _lines(self, frames: Iterable[tuple[Any, int]]) -> list[tuple[str, int]]:
        own = (frame for frame in frames if frame[0].owner == owners.USER)
        return [(self._name_of(function.code.co_filename), line) for function, line in own]

    def _name_of(self, path: str) -> str:
        return _relative(path, self._folder)


def _users_stack() -> Stack:
    return tuple(frame for frame in callers() if frame[0].owner == owners.USER)


@functools.lru_cache(maxsize=4 * MOST_FILES)
def _relative(path: str, folder: str) -> str:
    real = os.path.realpath(os.path.join(folder, path))
    return (real[len(folder) + 1 :] if real.startswith(folder + os.sep) else real).replace(os.sep, "/")


@functools.lru_cache(maxsize=4 * MOST_FILES)
def _checksum(path: str) -> int | None:
    try:
        with open(path, "rb") as file:
            return zlib.crc32(file.read())
    except OSError:
        return None
