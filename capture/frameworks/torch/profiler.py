"""Records with torch's profiler, from torch 1.9 on."""

from __future__ import annotations

import contextlib
import gzip
import inspect
import os
import re
import shutil
import sys
import time
import warnings
from pathlib import Path
from typing import Any, ContextManager, Iterator

from ...messages import note
from ..frames import Frames
from ..interface import Profiler
from . import ranges

COLLECTIVES_SETTLE = 0.2  # seconds
NO_CUPTI = (
    "This build of torch cannot record GPU kernels (it has no CUPTI), so the trace has the host's side only. "
    "Install Nsight Systems and use --engine nsys, or upgrade torch (on Windows, to 2.7 or later)."
)


def records_kernels(torch: Any) -> bool:
    autograd = torch._C._autograd
    supported = getattr(autograd, "_supported_activities", None) or autograd._supported_kineto_activities
    return torch.autograd.ProfilerActivity.CUDA in supported()


def captures_graph(torch: Any) -> bool:
    """Starting or stopping a profiler would break a CUDA graph that is being captured."""
    capturing = getattr(torch.cuda, "is_current_stream_capturing", None)
    return bool(capturing and torch.cuda.is_initialized() and capturing())


class TorchProfiler(Profiler):
    name = "torch"

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self._profile: Any = None
        self._frames: Frames | None = None

    def start(self, stacks: bool, work: Path) -> None:
        torch = self.torch
        if torch._C._autograd._profiler_enabled():
            raise RuntimeError("the program already runs a torch profiler of its own")
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU]
        # In a draft too: from torch 2.13, a process whose first profile leaves the GPU out never records it.
        if self.has_gpu() and records_kernels(torch):
            activities.append(kinds.CUDA)
        own_frames = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) >= (1, 12)
        own_frames = own_frames and torch.autograd.kineto_available()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._profile = torch.profiler.profile(activities=activities, with_stack=stacks and own_frames)
            self._profile.__enter__()
        if stacks and not own_frames:
            self._frames = Frames(ranges.begin)

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
            self._frames = None
        # A collective's thread wakes its caller first and closes its range after. If the profiler has stopped
        # by then, torch 1.13 writes to freed memory and the job aborts.
        if self._is_distributed():
            time.sleep(COLLECTIVES_SETTLE)
        # Older versions turn every event into a Python object here, slowly, for tables that we never print.
        inner = self._profile.profiler
        if self.torch.autograd.kineto_available() and hasattr(inner, "_parse_kineto_results"):
            inner._parse_kineto_results = lambda *args, **kwargs: []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._profile.__exit__(None, None, None)

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        plain, packed = stem.with_suffix(".json"), stem.with_suffix(".pt.trace.json.gz")
        export, self._profile = self._profile.export_chrome_trace, None
        # The usual exporter writes "unknown" for a name outside ASCII, a script's path included.
        awkward = ranges.awkward_names or not all(
            map(ranges.is_plain, [os.getcwd(), *sys.path, *sys.argv[:1]])
        )
        if awkward and "use_python_export" in inspect.signature(export).parameters:
            export(str(plain), use_python_export=True)
        else:
            export(str(plain))
        old = f'"{unfinished_step}"'.encode()
        with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
            for lines in iter(lambda: source.readlines(1 << 20), []):
                text = b"".join(lines)
                target.write(text.replace(old, b'"whyidle.unfinished"') if unfinished_step else text)
        plain.unlink()
        return packed

    def ops_as_nvtx(self) -> ContextManager[Any] | None:
        return self._emit_nvtx() if self.torch.cuda.is_initialized() else None

    @contextlib.contextmanager
    def _emit_nvtx(self) -> Iterator[None]:
        """What `nsys --pytorch=autograd-nvtx` does, but with any nsys, and only for the recorded steps."""
        with self.torch.autograd.profiler.emit_nvtx():
            ranges.go_to_nvtx = True
            try:
                yield
            finally:
                ranges.go_to_nvtx = False

    def is_safe_here(self) -> bool:
        return not captures_graph(self.torch)

    def after_fork(self) -> None:
        with contextlib.suppress(AttributeError):
            self.torch._C._autograd._enable_record_function(False)

    def has_gpu(self) -> bool:
        return bool(self.torch.cuda.is_available())

    def too_early(self) -> bool:
        # Asking torch whether there is a GPU would fix CUDA_VISIBLE_DEVICES, and break CUDA in a later fork.
        version = self.torch.version
        likely = (version.cuda and shutil.which("nvidia-smi")) or getattr(version, "hip", None)
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        return bool(likely) and not hidden and not self.torch.cuda.is_initialized()

    def wait_for_gpu(self) -> None:
        cuda = self.torch.cuda
        for device in range(cuda.device_count() if cuda.is_initialized() else 0):
            if cuda.memory_reserved(device):  # waiting for an unused GPU would take memory on it
                cuda.synchronize(device)

    def gpu_progress(self) -> int | None:
        cuda = self.torch.cuda
        if cuda.is_initialized():
            return int(cuda.memory_stats().get("allocation.all.allocated", 0))
        # Asking whether there is a GPU would break a later fork.
        return 0 if self.torch.version.cuda else None

    def rank(self) -> int | None:
        return int(self.torch.distributed.get_rank()) if self._is_distributed() else super().rank()

    def _is_distributed(self) -> bool:
        return bool(self.torch.distributed.is_available() and self.torch.distributed.is_initialized())

    def facts(self) -> dict[str, Any]:
        torch = self.torch
        readers = {
            "cuda": lambda: torch.version.cuda,
            "hip": lambda: torch.version.hip,
            "torch.num_threads": torch.get_num_threads,
            "torch.num_interop_threads": torch.get_num_interop_threads,
            "torch.default_dtype": lambda: str(torch.get_default_dtype()),
            "torch.default_device": lambda: str(torch._GLOBAL_DEVICE_CONTEXT.device_context.device),
            "torch.function_modes": lambda: torch._C._len_torch_function_stack(),
            "torch.anomaly_detection": torch.is_anomaly_enabled,
            "torch.deterministic": torch.are_deterministic_algorithms_enabled,
            "torch.cudnn.benchmark": lambda: torch.backends.cudnn.benchmark,
            "torch.cudnn.allow_tf32": lambda: torch.backends.cudnn.allow_tf32,
            "torch.matmul.allow_tf32": lambda: torch.backends.cuda.matmul.allow_tf32,
        }
        if torch.cuda.is_initialized():
            readers["gpu"] = torch.cuda.get_device_name
            readers["cudnn"] = torch.backends.cudnn.version
        facts: dict[str, Any] = {"framework": f"torch {torch.__version__}"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for key, read in readers.items():
                try:
                    facts[key] = read()
                except (AttributeError, RuntimeError):  # not in this version
                    continue
        return {key: value for key, value in facts.items() if value is not None}

    def notes(self) -> list[dict[str, str]]:
        if self.torch.cuda.is_initialized() and not records_kernels(self.torch):
            return [note("device_events_missing", NO_CUPTI)]
        return []
