"""Replays each model as CUDA graphs."""

from __future__ import annotations

from typing import Any

from .compile import Compile, counters
from .fix import uses_gpu


class CudaGraphs(Compile):
    id, title = "cuda_graphs", "CUDA graphs"
    code = 'model.compile(mode="reduce-overhead")'
    caution = "Each new shape records another graph, and each call overwrites the last one's output."
    frameworks = ("torch",)
    mode = "reduce-overhead"

    def change(self, models: list[Any]) -> None:
        if not uses_gpu():
            self.why_no_effect = "the program uses no GPU"
        elif any(hasattr(model, "_orig_mod") for model in models):
            self.why_no_effect = 'the model is compiled: add mode="reduce-overhead" to its torch.compile()'
        else:
            super().change(models)

    def check(self) -> None:
        super().check()
        if self.sites and counters()["inductor"]["cudagraph_skips"] >= counters()["stats"]["unique_graphs"]:
            self.sites = []
            self.why_no_effect = "torch skipped the CUDA graphs; run with TORCH_LOGS=perf_hints to see why"
