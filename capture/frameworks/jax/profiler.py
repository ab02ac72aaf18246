"""Records with JAX's profiler."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import xplane
from ..frames import Frames
from ..interface import Profiler
from . import ranges


def has_backend() -> bool:
    """Asking JAX about its devices would set them up, and fix the program's settings too soon."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


class JaxProfiler(Profiler):
    name = "jax"
    packages = ("jax", "jaxlib")
    telling_frames = ("/compiler.py:backend_compile",)

    def __init__(self) -> None:
        self.jax: Any = sys.modules["jax"]
        self._logs = Path()
        self._frames: Frames | None = None
        self._stacks = self._all_threads = False

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        self._stacks, self._all_threads = stacks, all_threads
        self._logs = Path(tempfile.mkdtemp(dir=work))
        profiler, options = self.jax.profiler, {}
        if hasattr(profiler, "ProfileOptions"):
            options["profiler_options"] = profiler.ProfileOptions()
            # Its own frames have no folder in their names, so a library's look like the user's.
            options["profiler_options"].python_tracer_level = 0
        profiler.start_trace(str(self._logs), **options)

    def start(self) -> None:
        self._frames = Frames(ranges.begin, self, self._all_threads) if self._stacks else None

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
            self._frames = None
        try:
            self.wait_for_gpu()  # kernels that have not run yet would be missing
        finally:
            self.jax.profiler.stop_trace()

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        return xplane.collect(self._logs, stem, unfinished_step)

    def sees_all_threads(self) -> bool:
        return True

    def has_gpu(self) -> bool:
        return has_backend() and self.jax.default_backend() == "gpu"

    def too_early(self) -> bool:
        return not has_backend()

    def wait_for_gpu(self) -> None:
        """JAX can wait only for values."""
        for array in self.jax.live_arrays() if has_backend() else ():
            with contextlib.suppress(
                RuntimeError
            ):  # it was donated, or has failed; that is the program's to see
                array.block_until_ready()

    def gpu_progress(self) -> int | None:
        if not self.has_gpu():
            return None
        return int((self.jax.local_devices()[0].memory_stats() or {}).get("num_allocs", 0))

    def rank(self) -> int | None:
        several = has_backend() and self.jax.process_count() > 1
        return int(self.jax.process_index()) if several else super().rank()

    def facts(self) -> dict[str, Any]:
        jax = self.jax
        facts = {
            "framework": f"jax {jax.__version__}",
            "flax": getattr(sys.modules.get("flax"), "__version__", None),
            "jax.enable_x64": jax.config.jax_enable_x64,
            "jax.disable_jit": jax.config.jax_disable_jit,
            "jax.debug_nans": jax.config.jax_debug_nans,
        }
        if has_backend():
            facts.update({"jax.backend": jax.default_backend(), "jax.devices": jax.local_device_count()})
        if self.has_gpu():
            facts["gpu"] = jax.local_devices()[0].device_kind
        return {key: value for key, value in facts.items() if value is not None}
