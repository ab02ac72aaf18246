"""Keeps a loader's workers from one epoch to the next."""

from __future__ import annotations

import reprlib
from typing import Any
from weakref import WeakKeyDictionary

from .loaders import LoaderFix


class PersistentWorkers(LoaderFix):
    id, title, keyword = "persistent_workers", "persistent workers", "persistent_workers"
    code = "DataLoader(..., persistent_workers=True)"
    caution = "Kept workers miss any later change to the dataset, such as a curriculum's."
    changes_draws = True

    def __init__(self, value: str = "") -> None:
        super().__init__(value)
        self._first_states: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()

    def change(self, loader: Any) -> bool:
        first = self._first_states.get(loader)
        if first is not None:
            now = _state_of(loader.dataset)
            for name in (name for name in first if now.get(name) != first[name]):
                self.objection = f"the dataset's `{name}` changes between epochs, and kept workers miss that"
        elif not loader.num_workers or loader.persistent_workers:
            self.why_no_effect = "the DataLoader has no workers, or keeps them already"
        else:
            self.why_no_effect = "no DataLoader began a second pass in the timed steps; see --seconds"
            self._first_states[loader] = _state_of(loader.dataset)
            vars(loader)["persistent_workers"] = True
        return first is not None


def _state_of(dataset: Any, depth: int = 3) -> dict[str, str]:
    """Its plain values, and those of its transforms and inner datasets. Shuffling could hide their change."""
    state = {}
    for name, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(value, (int, float, str, list, tuple, dict)):
            state[name] = reprlib.repr(value)
        elif depth:
            state.update({f"{name}.{inner}": text for inner, text in _state_of(value, depth - 1).items()})
    return state
