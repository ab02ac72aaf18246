"""The length of every step, in a list of bounded size."""

from __future__ import annotations

MOST_ENTRIES = 1000


class Lengths:
    """When the list is full, neighbours are added up, so each entry stands for twice as many steps."""

    def __init__(self, most: int = MOST_ENTRIES) -> None:
        self.steps_per_entry = 1
        self._most = most
        self._sums: list[int] = []
        self._in_last = 1  # steps that the last entry has so far

    def add(self, length: int) -> None:
        if self._in_last < self.steps_per_entry:
            self._sums[-1] += length
            self._in_last += 1
            return
        if len(self._sums) == self._most:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2])]
            self.steps_per_entry *= 2
        self._sums.append(length)
        self._in_last = 1

    def means(self) -> list[int]:
        whole = [total // self.steps_per_entry for total in self._sums[:-1]]
        return whole + [total // self._in_last for total in self._sums[-1:]]
