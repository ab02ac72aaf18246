"""The lengths of all steps, in a table of bounded size."""

from __future__ import annotations

from typing import Tuple

MOST_ROWS = 10_000

Key = Tuple[int, int, bool]  # a group of consecutive steps, a class of lengths, and whether a profiler ran


class Step:
    """The time from one step's end to the next one's."""

    __slots__ = ("length", "number", "profiled")

    def __init__(self, number: int, profiled: bool) -> None:
        self.number, self.profiled = number, profiled
        self.length: int | None = None  # until it ends


class Steps:
    """Each step has a row of its own at first. When the table is full, its groups of steps are doubled.

    Within a group, only steps of like length share a row. So a rare long step stays apart.
    """

    def __init__(self) -> None:
        self.per_group = 1
        self.rows: dict[Key, list[int]] = {}  # the first step's number, how many steps, and their time

    def key_of(self, step: Step) -> Key:
        return step.number // self.per_group, (step.length or 0).bit_length(), step.profiled

    def add(self, step: Step) -> None:
        self._add(self.key_of(step), step.number, 1, step.length or 0)
        if len(self.rows) > MOST_ROWS:
            finer, self.rows = self.rows, {}
            self.per_group *= 2
            for (group, length_class, profiled), row in finer.items():
                self._add((group // 2, length_class, profiled), *row)

    def _add(self, key: Key, first: int, count: int, ns: int) -> None:
        row = self.rows.setdefault(key, [first, 0, 0])
        row[1] += count
        row[2] += ns
