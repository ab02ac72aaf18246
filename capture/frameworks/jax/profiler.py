"""Records with JAX's profiler."""

from __future__ import annotations

import contextlib
import functools
import sys
from pathlib import Path
from typing import Any

from ..interface import End
from ..xplane import XlaFramework

_SESSION_NAMES = ("session", "profile_session")  # of the running profile in JAX's state: now, and earlier


def _allocations(device: Any) -> int:
    return int((device.memory_stats() or {}).get("num_allocs", 0))


class Jax(XlaFramework):
    name, title = "jax", "JAX"
    packages = ("jax", "jaxlib")
    telling_frames = ("/compiler.py:backend_compile",)

    def __init__(self) -> None:
        self.jax: Any = sys.modules["jax"]

    @staticmethod
    def is_in_use() -> bool:
        """Whether JAX has a back end. TensorFlow imports JAX wherever that is installed, and starts none."""
        # Asking JAX about its devices would set them up, and fix the program's settings too soon.
        return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))

    @staticmethod
    def listens() -> bool:
        try:
            profiler = sys.modules["jax._src.profiler"]
            if profiler._profiler_server is None:  # asking XLA costs more, and only a server needs that
                state = vars(profiler._profile_state)
                return any(map(state.get, _SESSION_NAMES))
            return bool(profiler.TraceAnnotation.is_enabled())
        except (KeyError, AttributeError):  # JAX is still being imported
            return False

    @staticmethod
    def begin_range(name: str) -> End:
        # A trailing # would be read as the end of XLA's key=value list.
        annotation = sys.modules["jax._src.profiler"].TraceAnnotation(name.rstrip("#"))
        annotation.__enter__()
        return functools.partial(annotation.__exit__, None, None, None)

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        profiler, options = self.jax.profiler, {}
        if hasattr(profiler, "ProfileOptions"):
            options["profiler_options"] = profiler.ProfileOptions()
            # The frames of JAX's tracer name no folder, so a library's look like the user's.
            options["profiler_options"].python_tracer_level = 0
        profiler.start_trace(str(work), **options)

    def stop(self) -> None:
        try:
            self.jax.profiler.stop_trace()
        finally:  # after a failed write, JAX would refuse to start a profile of the program's own
            state = vars(sys.modules["jax._src.profiler"]._profile_state)
            state.update(dict.fromkeys(state.keys() & _SESSION_NAMES))

    def has_gpu(self) -> bool:
        return self.is_in_use() and self.jax.default_backend() == "gpu"

    def would_start_gpu(self) -> bool:
        return not self.is_in_use()

    def wait_for_gpu(self) -> None:
        """JAX can wait only for values."""
        for array in self.jax.live_arrays() if self.is_in_use() else ():
            # The array may have been donated, or its work may have failed. The program will see that.
            with contextlib.suppress(RuntimeError):
                array.block_until_ready()

    def gpu_progress(self) -> int | None:
        if not self.has_gpu():
            return None
        return sum(map(_allocations, self.jax.local_devices()))

    def gpu_memory(self) -> int | None:
        devices = self.jax.local_devices() if self.has_gpu() else []
        return sum((device.memory_stats() or {}).get("bytes_in_use", 0) for device in devices) or None

    def rank(self) -> int | None:
        several = self.is_in_use() and self.jax.process_count() > 1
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
        if self.is_in_use():
            facts.update({"jax.backend": jax.default_backend(), "jax.devices": jax.local_device_count()})
        if self.has_gpu():
            facts["gpu"] = max(jax.local_devices(), key=_allocations).device_kind
        return facts
