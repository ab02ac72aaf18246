"""Sets how many threads share an op on the CPU."""

from __future__ import annotations

import sys
from typing import Any, ClassVar, Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import FLOAT32_ROUNDING, Fix, whole_number


class Threads(Fix):
    id, title = "threads", "threads for each op: {}"
    code = "torch.set_num_threads({})"
    code_for: ClassVar[dict[str, str]] = {
        "tensorflow": "tf.config.threading.set_intra_op_parallelism_threads({})"
    }
    frameworks = ("torch", "tensorflow")
    rounding = FLOAT32_ROUNDING
    why_no_effect = "the program uses that many already"
    takes = staticmethod(whole_number)

    @staticmethod
    def values(cores: int) -> list[str]:
        return [str(count) for count in sorted({cores, max(cores // 2, 1), 1}, reverse=True)]

    def put_in(self, injector: Injector) -> None:
        injector.at_first_step(self._set_in_torch)
        injector.after_import("tensorflow", lambda tf: self._set_in_tensorflow(injector, tf.config.threading))

    def _set_in_torch(self) -> None:
        torch = sys.modules.get("torch")
        if torch and torch.get_num_threads() != int(self.value):
            torch.set_num_threads(int(self.value))
            self.took_effect()

    def _set_in_tensorflow(self, injector: Injector, settings: Any) -> None:
        """It takes the number only before its first op."""
        settings.set_intra_op_parallelism_threads(int(self.value))
        injector.wrap(settings, "set_intra_op_parallelism_threads", lambda *_, **__: None)
        self.took_effect([])

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.before_loop(sites[-1], self.code.format(self.value), "torch")
