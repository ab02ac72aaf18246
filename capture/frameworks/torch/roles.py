"""Tells which optimizer takes the place of which, as one does for each fold, client or picture."""

from __future__ import annotations

from typing import Any, Hashable

from ...in_process.origins import Origins

MOST_KNOWN = 10_000


class Roles:
    """A role is a number. An optimizer takes on that of an earlier one that is like it, and was in use.

    Those that are made together, as for the members of an ensemble, each have a role of their own.
    """

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._count = 0  # of the optimizers that were made
        self._number_of: dict[int, int] = {}  # by id
        self._role_of: dict[int, int] = {}
        # For each kind of optimizer: a role, and how many optimizers there were when it was last taken on.
        self._taken: dict[Hashable, tuple[int, int]] = {}

    def made(self, optimizer: Any) -> None:
        if len(self._number_of) > MOST_KNOWN:
            self._number_of.clear()
        self._count += 1
        self._number_of[id(optimizer)] = self._count
        self._role_of.pop(id(optimizer), None)  # an earlier optimizer may have had this id

    def of(self, optimizer: Any) -> int:
        """Called when the optimizer has stepped."""
        if id(optimizer) not in self._role_of:
            self._role_of[id(optimizer)] = self._find(optimizer)
        return self._role_of[id(optimizer)]

    def _find(self, optimizer: Any) -> int:
        number = self._number_of.get(id(optimizer))
        if number is None:  # it is a copy
            return id(optimizer)
        sizes = tuple(len(group["params"]) for group in optimizer.param_groups)
        kind = self._origins.where_made(optimizer), sizes
        role, count_by_then = self._taken.get(kind, (number, 0))
        if number <= count_by_then:
            return number
        self._taken[kind] = role, self._count
        return role
