"""Leaves out the loop's calls of gc.collect()."""

from __future__ import annotations

import gc
from typing import Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import Fix


class NoGcCollect(Fix):
    id, title = "no_gc_collect", "no gc.collect()"
    code = "remove gc.collect()"
    caution = "Objects that refer to each other are then freed later."
    frameworks = ("torch", "jax", "tensorflow")
    why_no_effect = "the timed steps do not call it"

    def put_in(self, injector: Injector) -> None:
        self.leave_out_in_loop(injector, gc, "collect", result=0)

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.remove_calls(sites, "collect")
