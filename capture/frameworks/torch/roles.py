"""Tells which optimizer or model takes the place of which, as one does for each fold, client or request."""

from __future__ import annotations

from typing import Any, Hashable

from ...functions import callers

MOST_KNOWN = 20_000


class Roles:
    """A role is a number. A new object takes on that of an earlier one which the same lines have used.

    Those that are made together, as for the members of an ensemble, each have a role of their own.
    """

    def __init__(self) -> None:
        self._count = 0  # of the objects that were made
        self._number_of: dict[int, int] = {}  # by id
        self._role_of: dict[int, int] = {}
        # By class and stack: a role, and how many objects there were when it was last taken on.
        self._taken: dict[Hashable, tuple[int, int]] = {}

    def made(self, thing: Any, *_: Any, **__: Any) -> None:
        if len(self._number_of) > MOST_KNOWN:
            self._number_of.clear()
        self._count += 1
        self._number_of[id(thing)] = self._count
        self._role_of.pop(id(thing), None)  # an earlier one may have had this id

    def of(self, thing: Any) -> int:
        """Called where it is used."""
        if id(thing) not in self._role_of:
            self._role_of[id(thing)] = self._find(thing)
        return self._role_of[id(thing)]

    def _find(self, thing: Any) -> int:
        number = self._number_of.get(id(thing))
        if number is None or len(self._taken) > MOST_KNOWN:
            return id(thing)
        use = type(thing).__name__, callers()
        role, count_by_then = self._taken.get(use, (number, 0))
        if number <= count_by_then:
            return number
        self._taken[use] = role, self._count
        return role
