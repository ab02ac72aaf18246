"""Copies a few weights of each model, and of each copy of one that is never called, as an average is."""

from __future__ import annotations

import collections
import sys
from types import ModuleType
from typing import Any

from ..functions import frames_from
from ..owners import USER, owner_of

MOST_TENSORS, WEIGHTS_OF_EACH = 100, 32  # of a model
MOST_DOTS = 2  # as in `self.ema.shadow`
MOST_VALUES = 20_000  # that are looked at


def sample(called: list[Any]) -> dict[str, list[Any]]:
    """By the name of a variable. The models that were called have no name."""
    if "torch" not in sys.modules:
        return {"": []}
    found = {"": _tensors_of(called)}
    shapes = {tuple(each.shape for each in model.parameters() if is_plain(each)) for model in called}
    seen: set[int] = set()
    for name, value in _values_of_user():
        if id(value) in seen and "." in name:
            continue
        seen.add(id(value))
        if issubclass(type(value), sys.modules["torch"].nn.Module):
            found[name] = _tensors_of([value])
        elif tensors := _copy_of_weights(value, shapes):
            found[name] = tensors
    return {name: _some_of(tensors) for name, tensors in found.items()}


def _values_of_user() -> list[tuple[str, Any]]:
    """The variables of the user's functions that are running, and their attributes; the nearest first."""
    variables: dict[str, Any] = {}
    for frame in frames_from(sys._getframe()):
        if owner_of(frame.f_code.co_filename) == USER:
            variables.update({**frame.f_globals, **frame.f_locals})
    values = list(variables.items())
    for name, value in values:
        if name.count(".") < MOST_DOTS and len(values) < MOST_VALUES:
            values += [(f"{name}.{key}", each) for key, each in _attributes(value)]
    return values


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """None of its own code runs for this, as it would for a proxy's."""
    if issubclass(type(value), (type, ModuleType, sys.modules["torch"].nn.Module)):
        return []
    try:
        return list(object.__getattribute__(value, "__dict__").items())
    except Exception:
        return []


def _copy_of_weights(value: Any, shapes: set[tuple[Any, ...]]) -> list[Any]:
    """The tensors of a list or a dictionary that has one for each weight of a model, in their order."""
    if type(value) not in (list, dict, collections.OrderedDict) or len(value) > MOST_VALUES:
        return []
    tensors = list(value if type(value) is list else value.values())
    if not all(map(is_plain, tensors)):
        return []
    for wanted in filter(None, shapes):
        given = (each.shape for each in tensors)
        if all(shape in given for shape in wanted):  # a state_dict() has buffers between them
            return tensors
    return []


def _tensors_of(models: list[Any]) -> list[Any]:
    return list(
        {id(each): each for model in models for each in (*model.parameters(), *model.buffers())}.values()
    )


def _some_of(tensors: list[Any]) -> list[Any]:
    floats = [each.detach() for each in tensors if is_plain(each) and each.is_floating_point()]
    rows = (each.reshape(-1) for each in floats[:: len(floats) // MOST_TENSORS + 1])
    return [row[:: len(row) // WEIGHTS_OF_EACH + 1].clone() for row in rows]


def is_plain(tensor: Any) -> bool:
    """A sparse, sharded or quantised tensor may not bear our ops, nor one that is under `vmap`."""
    torch = sys.modules["torch"]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    try:
        return bool(tensor.data_ptr()) and not (
            tensor.is_complex() or tensor.is_quantized or tensor.is_nested
        )
    except (RuntimeError, AttributeError) as error:  # an old torch has no nested tensors
        return isinstance(error, AttributeError)
