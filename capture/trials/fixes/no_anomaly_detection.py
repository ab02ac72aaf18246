"""Turns off autograd's anomaly detection, or JAX's check for NaNs."""

from __future__ import annotations

from typing import Any, Callable, ClassVar, Sequence

from ..edits import Site, Sources, name_of, only
from ..injector import Injector
from .fix import Fix, override_jax_setting


class NoAnomalyDetection(Fix):
    id, title = "no_anomaly_detection", "no anomaly detection"
    code = "torch.autograd.set_detect_anomaly(False)"
    code_for: ClassVar[dict[str, str]] = {"jax": 'jax.config.update("jax_debug_nans", False)'}
    caution = "A NaN no longer stops the program."
    frameworks = ("torch", "jax")
    why_no_effect = "the program does not turn it on"

    def put_in(self, injector: Injector) -> None:
        injector.after_import("torch", lambda torch: injector.wrap(torch, "set_anomaly_enabled", self._set))
        override_jax_setting(self, injector, "jax_debug_nans", False)

    def _set(self, original: Callable[..., None], enabled: bool, *rest: Any) -> None:
        if enabled:
            self.left_out_call()
        original(False, *rest)

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        for source, line in sources.innermost(sites):
            calls = source.calls("(set_)?detect_anomaly|set_anomaly_enabled", line)
            if not calls:
                return sources.set_in_trainer(sites, "Trainer", "detect_anomaly", "False")
            if name_of(calls[0].func) == "detect_anomaly":  # the other form serves in a `with` too
                source.need_import("torch")
                source.replace(calls[0], self.code)
            else:
                source.replace(only(calls[0].args[:1]), "False")
