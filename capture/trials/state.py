"""Sums up all that a loader's workers get a copy of: the values of its dataset and of its `collate_fn`.

Those of their classes count too, and the globals that their code names.
"""

from __future__ import annotations

import collections
import dis
import io
import itertools
import os
import sys
import types
import zlib
from collections import abc
from typing import Any, Iterator, NamedTuple

from ..owners import USER, owner_of

MOST_VALUES, ITEMS_OF_EACH = 3000, 12  # that are looked into
MOST_ITEMS, MOST_BYTES = 10**6, 10**7  # of one list or array. Of a larger one, a part is summed up.
MOST_DOTS = 3  # in a name such as `package.module.Class.cache`, since modules may import each other
_CONTAINERS = (list, tuple, set, dict, collections.deque)
_OF_CONNECTION = ("cursor", "commit")  # the methods that PEP 249 asks of one
_WRAPPED = ("__func__", "__self__", "fget", "func", "args", "keywords")  # by methods, properties and partials


class Value(NamedTuple):
    summary: Any  # None if only its parts say anything
    # A library's object may fill a cache of its own, as a tokenizer does, and loses nothing in a worker.
    # Its random numbers and its weights are another matter.
    is_librarys_own: bool
    is_file: bool
    is_connection: bool  # to a database
    function: str  # if it is one of the user's: its name, with that of its class


def state_of(loader: Any) -> dict[str, Value]:
    """The values that a loader's dataset holds, by names such as `transform.scale`; the nearest first."""
    state: dict[str, Value] = {}
    seen: set[int] = set()
    ahead = collections.deque([("", loader.dataset, False), ("collate_fn", loader.collate_fn, False)])
    while ahead and len(state) < MOST_VALUES:
        name, value, in_library = ahead.popleft()
        try:
            generator = _state_of_generator(value)
            state[name] = Value(
                generator or _summary(value, in_library),
                in_library and not generator and type(value).__name__ != "Parameter",
                isinstance(value, io.IOBase),
                all(hasattr(type(value), name) for name in _OF_CONNECTION),
                _users_function(value),
            )
            has_parts = state[name].summary is None or isinstance(value, (*_CONTAINERS, abc.MutableMapping))
            if has_parts and id(value) not in seen:
                seen.add(id(value))
                if hasattr(value, "__dict__") and not isinstance(value, (*_CONTAINERS, types.FunctionType)):
                    in_library = not any(map(_is_users, type(value).__mro__))
                for inner, part in _parts(value):
                    ahead.append((f"{name}.{inner}".replace(".[", "[").lstrip("."), part, in_library))
        except Exception:  # it is an object of any kind, and what cannot be read is left out
            continue
    return state


def _state_of_generator(value: Any) -> str | None:
    if hasattr(type(value), "bit_generator"):
        return repr(value.bit_generator.state)
    for reader in (name for name in ("getstate", "get_state") if hasattr(type(value), name)):
        state = getattr(value, reader)()
        return repr(state.tolist() if hasattr(state, "tolist") else state)
    return None


def _summary(value: Any, in_library: bool) -> Any:
    kind = type(value)
    if kind in (bool, int, float, str, bytes, type(None)):
        return repr(value)[:200]
    if isinstance(value, _CONTAINERS):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)
        return len(value), hash(tuple(map(id, items)))
    if isinstance(value, io.IOBase):  # forked workers share a file's position
        return value.readable() and os.lseek(value.fileno(), 0, os.SEEK_CUR)
    if isinstance(value, abc.Iterator) and not (in_library or hasattr(value, "__dict__")):
        return object()  # its position cannot be read, so it is taken to move
    if isinstance(value, abc.MutableMapping) and not _is_users(kind):  # such as a library's cache
        return len(value)
    if hasattr(kind, "cache_info"):
        return value.cache_info().currsize
    if hasattr(kind, "is_shared") and hasattr(kind, "_version"):  # a tensor; workers see a shared one change
        return "shared" if value.is_shared() else (value.data_ptr(), value._version)
    if hasattr(kind, "flat") and hasattr(kind, "strides"):  # an array of NumPy's; one on disk is shared
        rows = value[:: value.nbytes // MOST_BYTES + 1] if value.ndim else value
        return "shared" if hasattr(value, "filename") else (value.shape, zlib.crc32(rows.tobytes()))
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r:.30}]", each) for key, each in itertools.islice(value.items(), ITEMS_OF_EACH))
    elif isinstance(value, (list, tuple)):
        base: Any = list if isinstance(value, list) else tuple  # a subclass's own methods may read a sample
        size = base.__len__(value)
        yield from (
            (f"[{at}]", base.__getitem__(value, at)) for at in range(0, size, size // ITEMS_OF_EACH + 1)
        )
    elif isinstance(value, types.FunctionType):
        yield from _used_by(value) if _users_function(value) else ()
    # A subclass of a list or of a dictionary has attributes besides its items.
    if not isinstance(value, (type, types.ModuleType, types.FunctionType)):
        parts = {name: getattr(value, name) for name in _WRAPPED if hasattr(type(value), name)}
        for kind in filter(_is_users, reversed(type(value).__mro__)):
            for name, each in vars(kind).items():
                parts[name] = getattr(value, name, None) if type(each) is types.MemberDescriptorType else each
        yield from {**parts, **getattr(value, "__dict__", {})}.items()


def _used_by(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that its code names, its default arguments, and what it has from an outer function."""
    codes = [function.__code__]
    for code in codes:  # a comprehension or a lambda has code of its own
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    steps = (step for code in codes for step in dis.get_instructions(code))
    all_names = {name for code in codes for name in code.co_names}
    for name in dict.fromkeys(step.argval for step in steps if step.opname.endswith("_GLOBAL")):
        yield from _with_attributes(name, function.__globals__.get(name), all_names)
    yield "defaults", (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    yield from ((name, cell.cell_contents) for name, cell in cells)


def _with_attributes(name: str, value: Any, wanted: set[str]) -> Iterator[tuple[str, Any]]:
    """Of a module or a class of the user's, only the wanted attributes count, as in `utils.generator`."""
    yield name, value
    if isinstance(value, (type, types.ModuleType)) and _is_users(value) and name.count(".") < MOST_DOTS:
        for key in sorted(wanted & vars(value).keys()):
            yield from _with_attributes(f"{name}.{key}", vars(value)[key], wanted)


def _users_function(value: Any) -> str:
    is_users = type(value) is types.FunctionType and owner_of(value.__code__.co_filename) == USER
    return value.__qualname__.rpartition("<locals>.")[2] if is_users else ""


def _is_users(kind: Any) -> bool:
    """Takes a class or a module."""
    module = sys.modules.get(kind.__module__) if isinstance(kind, type) else kind
    return owner_of(getattr(module, "__dict__", {}).get("__file__") or "<built in>") == USER
