"""Sums up all that a dataset can change: its own values, its class's, and the globals that its code names."""

from __future__ import annotations

import collections
import itertools
import re
import sys
import types
from typing import Any, Iterator

from ..owners import USER, owner_of

MOST_VALUES, ITEMS_OF_EACH, NUMBERS_OF_EACH = 3000, 12, 256
_CONTAINERS = (list, tuple, set, dict, collections.deque)
_READERS_OF_STATE = ("getstate", "get_state", "cache_info")  # of random generators, and of `lru_cache`
_ADDRESS = re.compile(r"0x[\da-f]+")


def state_of(dataset: Any) -> dict[str, Any]:
    """By name, such as `transform.scale`; the nearest first."""
    state: dict[str, Any] = {}
    seen, ahead = {id(dataset)}, collections.deque(_parts(dataset))
    while ahead and len(state) < MOST_VALUES:
        name, value = ahead.popleft()
        try:
            state[name] = summary = _summary(value)
            if id(value) not in seen and (summary is None or isinstance(value, _CONTAINERS)):
                seen.add(id(value))
                ahead += [(f"{name}.{inner}".replace(".[", "["), part) for inner, part in _parts(value)]
        except Exception:  # it is an object of any kind, and what cannot be read is left out
            continue
    return state


def _summary(value: Any) -> Any:
    """None if only its parts say anything."""
    kind = type(value)
    if kind in (bool, int, float, str, bytes, type(None)):
        return repr(value)[:200]
    if isinstance(value, _CONTAINERS):
        return len(value)
    if hasattr(kind, "bit_generator"):
        return repr(value.bit_generator.state)
    for reader in (name for name in _READERS_OF_STATE if hasattr(kind, name)):
        state = getattr(value, reader)()
        if reader == "cache_info":
            return state.currsize
        return repr(state.tolist() if hasattr(state, "tolist") else state)
    if hasattr(kind, "is_shared") and hasattr(kind, "_version"):  # a tensor; workers see a shared one change
        return "shared" if value.is_shared() else (value._version, _some_numbers(value))
    return _some_numbers(value) if hasattr(kind, "flat") and hasattr(kind, "strides") else None


def _some_numbers(array: Any) -> str:
    """No copy is made, as it may be large, or be on disk."""
    some = array[:: len(array) // NUMBERS_OF_EACH + 1] if array.ndim else array
    while some.ndim > 1 and some.shape[1]:
        some = some[:, some.shape[1] // 2]
    return _ADDRESS.sub("", f"{array.shape} {some.tolist()}")


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r:.30}]", each) for key, each in itertools.islice(value.items(), ITEMS_OF_EACH))
    elif isinstance(value, (list, tuple)):
        yield from ((f"[{at}]", value[at]) for at in range(0, len(value), len(value) // ITEMS_OF_EACH + 1))
    elif isinstance(value, types.FunctionType):
        if owner_of(value.__code__.co_filename) == USER:
            yield from ((name, value.__globals__.get(name)) for name in _globals_of(value.__code__))
            cells = zip(value.__code__.co_freevars, value.__closure__ or ())
            yield from ((name, cell.cell_contents) for name, cell in cells)
    elif not isinstance(value, (type, types.ModuleType)) and not _is_bystander(value):
        of_classes = [vars(kind) for kind in reversed(type(value).__mro__) if _is_users(kind)]
        parts = {
            name: each
            for names in (*of_classes, getattr(value, "__dict__", {}))
            for name, each in names.items()
        }
        yield from parts.items()


def _globals_of(code: types.CodeType) -> set[str]:
    import dis

    return {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}


def _is_users(kind: type) -> bool:
    return owner_of(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<built in>") == USER


def _is_bystander(value: Any) -> bool:
    """A logger and a progress bar change all the time, and are no part of the data."""
    return type(value).__module__.partition(".")[0] in ("logging", "tqdm")
