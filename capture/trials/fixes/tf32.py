"""Lets float32 products use tensor cores. JAX and TensorFlow do, unless the program forbids it."""

from __future__ import annotations

import sys
from typing import Callable, ClassVar, Sequence

from ..edits import Site, Sources
from ..injector import Injector
from .fix import Fix, override_jax_setting, uses_gpu


class Tf32(Fix):
    id, title = "tf32", "TF32"
    code = 'torch.set_float32_matmul_precision("high")'
    code_for: ClassVar[dict[str, str]] = {
        "jax": 'jax.config.update("jax_default_matmul_precision", "tensorfloat32")',
        "tensorflow": "tf.config.experimental.enable_tensor_float_32_execution(True)",
    }
    frameworks = ("torch", "jax", "tensorflow")
    rounding, changes_precision = 0.02, True
    why_no_effect = "TF32 is allowed already, or the program uses no GPU"

    def put_in(self, injector: Injector) -> None:
        injector.at_first_step(self._allow_in_torch)
        override_jax_setting(self, injector, "jax_default_matmul_precision", "tensorfloat32")
        injector.after_import(
            "tensorflow",
            lambda tf: injector.wrap(tf.config.experimental, "enable_tensor_float_32_execution", self._allow),
        )

    def _allow_in_torch(self) -> None:
        if uses_gpu() and sys.modules["torch"].get_float32_matmul_precision() == "highest":
            sys.modules["torch"].set_float32_matmul_precision("high")
            self.took_effect()

    def _allow(self, enable: Callable[[bool], None], enabled: bool) -> None:
        if not enabled:
            self.took_effect()
        enable(True)

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        sources.before_loop(sites[0], self.code, "torch")
