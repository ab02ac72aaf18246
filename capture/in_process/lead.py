"""Chooses, among a program's marks, optimizers and models, the one whose calls are its steps."""

from __future__ import annotations

from typing import Hashable

SOURCES = ("module", "optimizer", "marks")  # the kinds of step; a later one overrules an earlier one
TAKEOVER = 8  # we follow a rival optimizer or model once it is called this often while the leader is not
MOST_RIVALS = 1000


class Lead:
    def __init__(self) -> None:
        self.source: str | None = None
        self.key: Hashable = None
        self._rivals: dict[Hashable, int] = {}

    def is_step(self, source: str, key: Hashable) -> bool:
        """Whether the call that has just ended is a step. Most are not, so this is kept quick."""
        if source != self.source:
            return source not in self.overruled()
        if key == self.key:
            return True
        if len(self._rivals) > MOST_RIVALS:
            self._rivals.clear()
        calls = self._rivals[key] = self._rivals.get(key, 0) + 1
        return calls >= TAKEOVER

    def follow(self, source: str, key: Hashable) -> None:
        self.source, self.key = source, key
        self._rivals.clear()

    def overruled(self) -> tuple[str, ...]:
        """The sources that can never lead again."""
        return SOURCES[: SOURCES.index(self.source)] if self.source else ()
