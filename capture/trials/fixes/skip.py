"""Leaves out one function of the user's, to measure what it costs."""

from __future__ import annotations

import gc
import sys
from types import CodeType, FunctionType
from typing import Sequence

from ...owners import USER, owner_of
from ..edits import Site, Sources
from ..injector import Injector
from .fix import Fix

_TELL = "stands for the function to call"


class Skip(Fix):
    id, title = "skip", "no {}()"
    code = "remove the calls of {}()"
    caution = "Whatever that function does is then not done."
    frameworks = ("torch", "jax", "tensorflow")
    why_no_effect = "your code has no function of that name"

    @staticmethod
    def takes(value: str) -> str | None:
        is_name = all(part.isidentifier() for part in value.split("."))
        return None if is_name else "a function's name, as in skip=log_metrics or skip=Logger.send"

    def put_in(self, injector: Injector) -> None:
        injector.at_first_step(self._empty_functions)

    def _empty_functions(self) -> None:
        """Its code is replaced, since any number of names may hold the function by now."""
        for each in gc.get_objects():
            # A decorator's wrapper bears the name too, but its code does not.
            if type(each) is not FunctionType or each.__code__.co_name != self.value.rpartition(".")[2]:
                continue
            is_named = f".{each.__module__}.{each.__qualname__}".endswith(f".{self.value}")
            if is_named and owner_of(each.__code__.co_filename) == USER:
                each.__code__ = self._empty_code(each.__code__.co_freevars)
                self.why_no_effect = "the timed steps do not call that function"

    def _empty_code(self, free_variables: tuple[str, ...]) -> CodeType:
        """It must have as many free variables as the code that it replaces."""
        names = ", ".join(f"free{number}" for number in range(len(free_variables)))
        text = f"lambda {names}: lambda *_, **__: {_TELL!r}.__call__() and ({names})"
        outer = eval(compile(text, sys._getframe().f_code.co_filename, "eval"))
        code: CodeType = outer(*free_variables).__code__
        constants = [self.left_out_call if each == _TELL else each for each in code.co_consts]
        return code.replace(co_consts=tuple(constants))

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.remove_calls(sites, self.value.rpartition(".")[2])
