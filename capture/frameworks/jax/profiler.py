"""Records with JAX's profiler."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from ..xplane import XPlaneProfiler
from . import ranges


def has_backend() -> bool:
    """Asking JAX about its devices would set them up, and fix the program's settings too soon."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _allocations(device: Any) -> int:
    return int((device.memory_stats() or {}).get("num_allocs", 0))


class JaxProfiler(XPlaneProfiler):
    name = "jax"
    packages = ("jax", "jaxlib")
    telling_frames = ("/compiler.py:backend_compile",)

    def __init__(self) -> None:
        super().__init__(ranges.begin)
        self.jax: Any = sys.modules["jax"]

    def start_session(self, logs: str) -> None:
        profiler, options = self.jax.profiler, {}
        if hasattr(profiler, "ProfileOptions"):
            options["profiler_options"] = profiler.ProfileOptions()
            # Its own frames have no folder in their names, so a library's look like the user's.
            options["profiler_options"].python_tracer_level = 0
        profiler.start_trace(logs, **options)

    def stop_session(self) -> None:
        try:
            self.jax.profiler.stop_trace()
        finally:  # after a failed write, JAX would refuse to start a profile of the program's own
            state = vars(sys.modules["jax._src.profiler"]._profile_state)
            state.update(dict.fromkeys(state.keys() & ranges.SESSION_NAMES))

    def has_gpu(self) -> bool:
        return has_backend() and self.jax.default_backend() == "gpu"

    def would_start_gpu(self) -> bool:
        return not has_backend()

    def wait_for_gpu(self) -> None:
        """JAX can wait only for values."""
        for array in self.jax.live_arrays() if has_backend() else ():
            # It may have been donated, or have failed. That is the program's to see.
            with contextlib.suppress(RuntimeError):
                array.block_until_ready()

    def gpu_progress(self) -> int | None:
        if not self.has_gpu():
            return None
        return sum(map(_allocations, self.jax.local_devices()))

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
            facts["gpu"] = max(jax.local_devices(), key=_allocations).device_kind
        return {key: value for key, value in facts.items() if value is not None}
