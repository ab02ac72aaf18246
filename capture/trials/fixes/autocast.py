"""Runs each model's forward pass in bfloat16, which needs no scaling of the loss."""

from __future__ import annotations

import sys
from typing import Any, ClassVar

from ..injector import Injector
from .fix import Fix


class Autocast(Fix):
    id, title = "autocast", "bfloat16"
    code = "with torch.autocast(device.type, torch.bfloat16): output = model(batch).float()"
    code_for: ClassVar[dict[str, str]] = {
        "tensorflow": 'keras.mixed_precision.set_global_policy("mixed_bfloat16")'
    }
    frameworks = ("torch", "tensorflow")
    rounding, changes_precision = 0.05, True
    why_no_effect = "no model in float32 was called"

    def put_in(self, injector: Injector) -> None:
        injector.with_models(self._change_all)
        injector.after_import("keras", self._set_policy)

    def _set_policy(self, keras: Any) -> None:
        keras.mixed_precision.set_global_policy("mixed_bfloat16")
        self.took_effect([])

    def _change_all(self, models: list[Any]) -> None:
        for model in models:
            self._change(model)

    def _change(self, model: Any) -> None:
        torch, forward, weights = sys.modules["torch"], model.forward, next(model.parameters())

        def widened(value: Any) -> Any:
            return value.float() if getattr(value, "dtype", None) is torch.bfloat16 else value

        def in_bfloat16(*args: Any, **kwargs: Any) -> Any:
            if torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled():
                self.sites, self.why_no_effect = [], "the program uses mixed precision already"
                return forward(*args, **kwargs)
            with torch.autocast(weights.device.type, torch.bfloat16):
                return torch.utils._pytree.tree_map(widened, forward(*args, **kwargs))

        if weights.dtype is torch.float32:
            model.forward = in_bfloat16
            self.took_effect()
