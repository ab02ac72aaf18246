"""Lets the garbage collector skip all that exists when the loop begins."""

from __future__ import annotations

import gc
from typing import Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import Fix


class FreezeGc(Fix):
    id, title = "freeze_gc", "gc.freeze()"
    code = "gc.freeze()"
    frameworks = ("torch", "jax", "tensorflow")

    def put_in(self, injector: Injector) -> None:
        injector.at_first_step(gc.freeze)
        injector.at_first_step(self.took_effect)

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.before_loop(sites[0], self.code, "gc")
