"""Chooses, among a program's marks, optimizers and models, the one whose calls are its steps."""

from __future__ import annotations

from typing import Hashable

SOURCES = ("module", "optimizer", "marks")  # of steps; a later one overrules an earlier
TAKEOVER = 8  # calls of another optimizer or model, with none of the followed one, before we follow it
MOST_RIVALS = 1000


class Lead:
    def __init__(self) -> None:
        self.source: str | None = None
        self.key: Hashable = None
        self._rivals: dict[Hashable, int] = {}

    def follows(self, source: str, key: Hashable) -> bool:
        """Whether the call that has just ended is a step."""
        if source != self.source:
            if self.source is not None and SOURCES.index(source) < SOURCES.index(self.source):
                return False
        elif key != self.key:
            if len(self._rivals) > MOST_RIVALS:
                self._rivals.clear()
            self._rivals[key] = self._rivals.get(key, 0) + 1
            if self._rivals[key] < TAKEOVER:
                return False
        self.source, self.key = source, key
        self._rivals.clear()
        return True

    def overruled(self) -> tuple[str, ...]:
        """The sources that can never lead again."""
        return SOURCES[: SOURCES.index(self.source)] if self.source else ()
