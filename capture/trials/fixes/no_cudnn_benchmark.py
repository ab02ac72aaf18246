"""Keeps cuDNN from timing its algorithms for each new shape."""

from __future__ import annotations

import sys
from typing import Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import FLOAT32_ROUNDING, Fix, uses_gpu


class NoCudnnBenchmark(Fix):
    id, title = "no_cudnn_benchmark", "no cuDNN tuning"
    code = "torch.backends.cudnn.benchmark = False"
    rounding = FLOAT32_ROUNDING
    why_no_effect = "the tuning is off already, or the program uses no GPU"

    def put_in(self, injector: Injector) -> None:
        injector.at_first_step(self._turn_off)

    def _turn_off(self) -> None:
        if uses_gpu() and sys.modules["torch"].backends.cudnn.benchmark:
            sys.modules["torch"].backends.cudnn.benchmark = False
            self.took_effect()

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.before_loop(sites[0], self.code, "torch")
