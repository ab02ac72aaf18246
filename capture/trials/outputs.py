"""Keeps the program's losses, or if it has none, a number for each output of its model.

They stay on the GPU until the timing is over, since reading one would make the program wait.
"""

from __future__ import annotations

import sys
from typing import Any, Callable, Iterator

from ..frameworks.torch import unsafe
from ..frameworks.torch.ranges import compiling
from .injector import Injector

MOST_KEPT = 1000


class Outputs:
    def __init__(self, injector: Injector, step: Callable[[], int]) -> None:
        self._injector, self._step = injector, step
        self._kept: list[tuple[int, Any]] = []
        self.are_losses = False
        injector.on_output = lambda result: self.add("module", result)
        injector.watch_models()
        injector.after_import(
            "torch", lambda torch: injector.wrap(torch.autograd, "backward", self._backward)
        )

    def _backward(self, backward: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not compiling():
            self.add("optimizer", tensors)
        return backward(tensors, *args, **kwargs)

    def add(self, source: str, result: Any) -> None:
        if result is None or unsafe.graphs.capturing or (self.are_losses and source != "optimizer"):
            return
        if source == "optimizer" and not self.are_losses:
            self.are_losses, self._injector.on_output, self._kept = True, None, []
        if len(self._kept) < MOST_KEPT and (arrays := list(_float_arrays(result))):
            # A training step may return the whole model. Its loss is then the first single number.
            array = next((each for each in arrays if not len(each.shape)), arrays[0])
            self._kept.append((self._step(), _summary(array)))

    def read(self) -> list[tuple[int, float]]:
        """Each number, with the step that it is from."""
        return [(step, float(value)) for step, value in self._kept]


def _float_arrays(result: Any) -> Iterator[Any]:
    if "float" in str(getattr(result, "dtype", "")):
        yield result
    elif isinstance(result, (dict, list, tuple)):
        for part in result.values() if isinstance(result, dict) else result:
            yield from _float_arrays(part)
    elif "jax" in sys.modules:  # its trees may be of any class
        leaves = sys.modules["jax"].tree_util.tree_leaves(result)
        yield from (leaf for leaf in leaves if "float" in str(getattr(leaf, "dtype", "")))


def _summary(array: Any) -> Any:
    """The result is a new array, since the program may overwrite its own, or give it away."""
    array = array.detach() if hasattr(array, "detach") else array
    if not len(array.shape):
        return array * 1
    return abs(array).mean() if hasattr(array, "mean") else sys.modules["tensorflow"].reduce_mean(abs(array))
