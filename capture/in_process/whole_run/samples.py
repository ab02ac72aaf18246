"""Sampled stacks, added up in bounded memory."""

from __future__ import annotations

from typing import Callable, Hashable, TypeVar

from ...functions import Stack
from ...owners import USER

MOST_STACKS = 1000
Key = TypeVar("Key", bound=Hashable)


class Samples:
    """A weight for each stack: the time that its samples stand for, or their number."""

    __slots__ = ("weights",)

    def __init__(self) -> None:
        self.weights: dict[Stack, float] = {}

    def add(self, stack: Stack, weight: float) -> None:
        weights = self.weights
        if stack not in weights and len(weights) >= MOST_STACKS:
            # Most of the variety is inside libraries, so that is given up first.
            while stack and stack[-1][0].owner != USER:
                stack = stack[:-1]
            if stack not in weights and len(weights) >= 2 * MOST_STACKS:
                stack = ()
        weights[stack] = weights.get(stack, 0) + weight

    def merge(self, other: Samples) -> None:
        for stack, weight in other.weights.items():
            self.add(stack, weight)

    def total(self) -> float:
        return sum(self.weights.values())

    def split(self, key: Callable[[Stack], Key]) -> dict[Key, Samples]:
        groups: dict[Key, Samples] = {}
        for stack, weight in self.weights.items():
            groups.setdefault(key(stack), Samples()).weights[stack] = weight
        return groups
