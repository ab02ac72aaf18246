"""Lets launches return at once. The driver reads these variables when it starts."""

from __future__ import annotations

import ast
import os
from typing import Any, Callable, Sequence

from ..edits import CannotEdit, Site, Sources, only
from ..injector import Injector
from .fix import Fix

VARIABLES = ("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL")
_WAS_SET = "WHYIDLE_LAUNCHES_BLOCKED"  # tells the ranks of what their launcher took away


class NoLaunchBlocking(Fix):
    id, title = "no_launch_blocking", "no launch blocking"
    code = "unset CUDA_LAUNCH_BLOCKING"
    caution = "A CUDA error is then reported at a later call than the one that caused it."
    frameworks = ("torch", "jax", "tensorflow")
    why_no_effect = "the variable is not set"

    def put_in(self, injector: Injector) -> None:
        for name in VARIABLES:
            if os.environ.pop(name, "0") != "0":
                os.environ[_WAS_SET] = "1"
        if _WAS_SET in os.environ:
            self.took_effect([])
        injector.wrap(os, "putenv", self._set)

    def _set(self, putenv: Callable[..., None], name: Any, value: Any) -> None:
        if os.fsdecode(name) not in VARIABLES or os.fsdecode(value) == "0":
            return putenv(name, value)
        self.took_effect()

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        for source, line in sources.innermost(sites):
            statement = only(source.nodes(ast.Assign, line))
            if not any(name in ast.dump(statement.targets[0]) for name in VARIABLES):
                raise CannotEdit
            source.remove(statement)
