"""Leaves out the loop's calls of torch.cuda.empty_cache()."""

from __future__ import annotations

from typing import Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import Fix


class NoEmptyCache(Fix):
    id, title = "no_empty_cache", "no empty_cache()"
    code = "remove torch.cuda.empty_cache()"
    caution = "Other processes on this GPU then find less of its memory free."
    why_no_effect = "the timed steps do not call it"

    def put_in(self, injector: Injector) -> None:
        injector.after_import(
            "torch.cuda.memory", lambda it: self.leave_out_in_loop(injector, it, "empty_cache")
        )

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.remove_calls(sites, "empty_cache")
