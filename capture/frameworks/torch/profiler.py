"""Records with torch's profiler, from torch 1.9 on."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any, ContextManager, Iterator

from ...functions import read_stack
from ...messages import note
from ...owners import USER
from ..frames import Frames
from ..interface import Profiler
from ..probe import is_older
from . import ranges, saving, unsafe

THREADS_SETTLE = 0.2  # seconds
NO_CUPTI = (
    "This build of torch cannot record GPU kernels (it has no CUPTI), so the trace has the host's side only. "
    "Install Nsight Systems and use --engine nsys, or upgrade torch (on Windows, to 2.7 or later)."
)


def records_kernels(torch: Any) -> bool:
    autograd = torch._C._autograd
    supported = getattr(autograd, "_supported_activities", None) or autograd._supported_kineto_activities
    return torch.autograd.ProfilerActivity.CUDA in supported()


class TorchProfiler(Profiler):
    name = "torch"
    packages = ("torch",)
    telling_frames = ("/torch/utils/_device.py:",)  # a finding of its own
    compilers = ("torch/_dynamo",)

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self._profile: Any = None
        self._frames: Frames | None = None
        self._stacks = self._all_threads = self._own_tracer = self._started = False
        self._renamed: dict[str, str] = {}

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        torch = self.torch
        if ranges.listens():
            raise RuntimeError("the program already runs a torch profiler of its own")
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU]
        # From torch 2.13, a process whose first profile leaves the GPU out never records it.
        if self.has_gpu() and records_kernels(torch):
            activities.append(kinds.CUDA)
        has_tracer = not is_older(torch.__version__, (1, 12)) and torch.autograd.kineto_available()
        self._stacks, self._all_threads, self._own_tracer = stacks, all_threads, stacks and has_tracer
        options = {"activities": activities, "record_shapes": True, "with_stack": self._own_tracer}
        if all_threads:
            options["experimental_config"] = self._all_threads_config()
        self._started = False
        with _quietly():
            self._profile = torch.profiler.profile(**options)
            if hasattr(self._profile, "prepare_trace"):  # before torch 1.11, it starts in one go
                self._profile.prepare_trace()

    def start(self) -> None:
        self._started = True
        with _quietly():
            getattr(self._profile, "start_trace", self._profile.__enter__)()
        # torch names a frame that is already running by its present line, and not by its first.
        running = [frame for top in sys._current_frames().values() for frame in read_stack(top)]
        self._renamed = {
            function.label(line): function.label()
            for function, line in running
            if function.owner == USER and self._own_tracer
        }
        if self._stacks and (self._all_threads or not self._own_tracer):  # its tracer misses new threads
            self._frames = Frames(ranges.begin, self, self._all_threads)

    def stop(self) -> None:
        if not self._started:  # it can only stop from there
            self._stacks = False
            self.start()
        if self._frames is not None:
            self._frames.stop()
            self._frames = None
        self._let_other_threads_finish()
        # Older versions turn every event into a Python object here, slowly, for tables that we never print.
        inner = self._profile.profiler
        if self.torch.autograd.kineto_available() and hasattr(inner, "_parse_kineto_results"):
            inner._parse_kineto_results = lambda *args, **kwargs: []
        with _quietly():
            if hasattr(self._profile, "stop_trace"):
                self._profile.stop_trace()
            else:
                self._profile.__exit__(None, None, None)

    def _let_other_threads_finish(self) -> None:
        """torch frees its records when it stops, and a thread that still writes to them aborts the job."""
        if self._all_threads and threading.active_count() > 1:
            self._profile.toggle_collection_dynamic(False, [self.torch.profiler.ProfilerActivity.CPU])
            time.sleep(THREADS_SETTLE)
        elif self._is_distributed():
            # A collective's thread wakes its caller first, and closes its range after.
            time.sleep(THREADS_SETTLE)

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        renamed = {**self._renamed, **({unfinished_step: "whyidle.unfinished"} if unfinished_step else {})}
        return saving.save(self._profile, stem, renamed)

    def sees_all_threads(self) -> bool:
        try:
            self._all_threads_config()
        except (AttributeError, TypeError):  # not in this version
            return False
        return True

    def _all_threads_config(self) -> Any:
        return self.torch._C._profiler._ExperimentalConfig(profile_all_threads=True)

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
        return not unsafe.is_unsafe(self.torch)

    def before_dying(self) -> None:
        if "torch._dynamo.eval_frame" in sys.modules:
            self.torch._C._dynamo.eval_frame.set_eval_frame(None)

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
        with _quietly():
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


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
