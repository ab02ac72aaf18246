"""Compiles each model in place, which leaves the keys of its checkpoints as they are."""

from __future__ import annotations

import sys
from typing import Any, ClassVar, Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import FLOAT32_ROUNDING, Fix, here


class Compile(Fix):
    id, title = "compile", "compiled model"
    code = "model.compile()"
    code_for: ClassVar[dict[str, str]] = {"tensorflow": 'tf.config.optimizer.set_jit("autoclustering")'}
    caution = "A batch of another shape may compile again."
    frameworks: tuple[str, ...] = ("torch", "tensorflow")
    rounding, changes_draws, compiles = FLOAT32_ROUNDING, True, True
    why_no_effect = "no model was called that is not compiled already"
    mode: str | None = None

    def put_in(self, injector: Injector) -> None:
        injector.with_models(self.change)
        if "tensorflow" in self.frameworks:
            injector.at_first_step(self._note_clustering)
            injector.after_import("tensorflow", lambda tf: tf.config.optimizer.set_jit("autoclustering"))

    def _note_clustering(self) -> None:
        """TensorFlow clusters only what runs on a GPU."""
        tf = sys.modules.get("tensorflow")
        if tf and not self.sites and tf.config.optimizer.get_jit() and tf.config.get_visible_devices("GPU"):
            self.took_effect([])

    def change(self, models: list[Any]) -> None:
        # `model.compile()` compiles nothing if the class is torch's own, such as Sequential.
        by_forward = any(type(model).forward.__module__.startswith("torch.nn.modules") for model in models)
        if by_forward:
            mode = f', mode="{self.mode}"' if self.mode else ""
            self.code = f"model.forward = torch.compile(model.forward{mode})"
        for model in models:
            if hasattr(model, "_orig_mod") or (getattr(model, "_compiled_call_impl", None) and not self.mode):
                continue
            if by_forward:
                model.forward = sys.modules["torch"].compile(model.forward, mode=self.mode)
            else:
                model.compile(mode=self.mode)
            self.took_effect(here(model))

    def check(self) -> None:
        if any(self.sites) and not counters()["stats"]["unique_graphs"]:
            self.sites, self.why_no_effect = [], "torch compiled no graph"

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        for site in sites:
            sources.before_loop(
                site, self.code.replace("model.", "{}."), "torch" if "torch" in self.code else None
            )


def counters() -> Any:
    return sys.modules["torch"]._dynamo.utils.counters
