"""Records with torch's profiler, from torch 1.9 on."""

from __future__ import annotations

import contextlib
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any, ContextManager, Iterator

from ...folder import cuda
from ...functions import stack_of
from ...messages import Note
from ...owners import USER
from ...snapshot import all_stacks
from ..interface import Framework
from . import gpus, ranges, saving, unsafe
from .session import Session, all_threads_config, quietly

THREADS_SETTLE = 0.2  # seconds


def records_kernels(torch: Any) -> bool:
    autograd = torch._C._autograd
    supported = getattr(autograd, "_supported_activities", None) or autograd._supported_kineto_activities
    return torch.autograd.ProfilerActivity.CUDA in supported()


class Torch(Framework):
    name = title = "torch"
    packages = ("torch",)
    telling_frames = ("/torch/utils/_device.py:",)  # a default device has a finding of its own
    compilers = ("torch/_dynamo",)
    listens, begin_range = staticmethod(ranges.listens), staticmethod(ranges.begin)

    _session: Session

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self._all_threads = False
        self._renamed: dict[str, str] = {}

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        torch = self.torch
        if ranges.listens():
            raise RuntimeError("the program already runs a torch profiler of its own")
        has_tracer = not re.match(r"1\.(9|10|11)\.", torch.__version__) and torch.autograd.kineto_available()
        self._all_threads, self.traces_python = all_threads, stacks and has_tracer
        # From torch 2.13, a process whose first profile leaves the GPU out never records it.
        with_gpu = self.has_gpu() and records_kernels(torch)
        self._session = Session(torch, with_gpu, self.traces_python, all_threads)

    def start(self) -> None:
        # Another thread may be a daemon, which ends after Python has shut down.
        self._session.start(may_outlive_thread=threading.get_ident() != threading.main_thread().ident)
        # torch names a frame that is already running by its present line, and not by its first.
        running = [frame for positions in all_stacks().values() for frame in stack_of(positions)]
        self._renamed = {
            function.label(line): function.label()
            for function, line in running
            if function.owner == USER and self.traces_python
        }

    def stop(self) -> None:
        if not self._session.has_started:  # torch can stop only a profile that has started
            self._session.start()
        self._let_other_threads_finish()
        self._session.stop()

    def _let_other_threads_finish(self) -> None:
        """torch frees its records when it stops, and a thread that still writes to them aborts the job."""
        # `threading` does not count a thread that C code started. Besides the main one, there is ours.
        if self._all_threads and (threading.active_count() > 1 or len(all_stacks()) > 2):
            only_ops = {self.torch.autograd.ProfilerActivity.CPU}
            self._session.profile.toggle_collection_dynamic(False, only_ops)
            time.sleep(THREADS_SETTLE)
        elif self._is_distributed():
            # A collective's thread wakes its caller first, and closes its range after.
            time.sleep(THREADS_SETTLE)

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        renamed = {**self._renamed, **({unfinished_step: "whyidle.unfinished"} if unfinished_step else {})}
        session = self._session
        del self._session  # its events are freed on return, and not in a collection during some later step
        return saving.save(session.profile, session.metadata, stem, renamed)

    def sees_all_threads(self) -> bool:
        return all_threads_config(self.torch) is not None

    def ops_as_nvtx(self) -> ContextManager[Any] | None:
        return self._emit_nvtx() if gpus.in_use(self.torch) else None

    @contextlib.contextmanager
    def _emit_nvtx(self) -> Iterator[None]:
        """What `nsys --pytorch=autograd-nvtx` does, but with any nsys, and only for the recorded steps."""
        ops = self.torch.autograd.profiler.emit_nvtx()
        with gpus.on_one_in_use(self.torch):
            ops.__enter__()
        ranges.go_to_nvtx = True
        try:
            yield
        finally:
            ranges.go_to_nvtx = False
            with gpus.on_one_in_use(self.torch):
                ops.__exit__(None, None, None)

    def is_safe_here(self) -> bool:
        return not unsafe.is_unsafe(self.torch)

    def before_dying(self) -> None:
        if "torch._dynamo.eval_frame" in sys.modules:
            self.torch._C._dynamo.eval_frame.set_eval_frame(None)

    def after_fork(self) -> None:
        with contextlib.suppress(AttributeError):  # else the profiler's events would pile up in the child
            self.torch._C._autograd._enable_record_function(False)
        if hasattr(self, "_session"):  # under nsys there is none
            self._session.after_fork()

    def has_gpu(self) -> bool:
        return not cuda.gpus_are_hidden() and bool(self.torch.cuda.is_available())

    def would_start_gpu(self) -> bool:
        return self.gpu_is_unused() and not cuda.driver_is_started()

    def gpu_is_unused(self) -> bool:
        return gpus.may_be_used(self.torch) and not self.torch.cuda.is_initialized()

    def wait_for_gpu(self) -> None:
        for device in gpus.in_use(self.torch):
            self.torch.cuda.synchronize(device)

    def gpu_progress(self) -> int | None:
        if self.gpu_is_unused():
            return 0
        return sum(gpus.allocations(self.torch, device) for device in gpus.in_use(self.torch)) or None

    def gpu_memory(self) -> int | None:
        devices = [] if unsafe.graphs.capturing else gpus.in_use(self.torch)
        return (
            sum(gpus.statistic(self.torch, each, "allocated_bytes.all.current") for each in devices) or None
        )

    def may_be_profiled(self) -> bool:
        # A torch.profiler that is only waiting for its turn has entered itself here.
        steps = getattr(self.torch.autograd.profiler, "KinetoStepTracker", None)
        return ranges.listens() or bool(getattr(steps, "_step_dict", None))

    def compiles_hooks_in(self) -> bool:
        return unsafe.graphs.has_compiled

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
            "torch.cudnn.allow_tf32": lambda: gpus.allows_tf32(torch.backends.cudnn, "conv"),
            "torch.matmul.allow_tf32": lambda: gpus.allows_tf32(torch.backends.cuda.matmul),
        }
        device = gpus.busiest(torch)
        if device is not None:
            readers["gpu"] = lambda: torch.cuda.get_device_name(device)
            readers["cudnn"] = torch.backends.cudnn.version
        facts: dict[str, Any] = {"framework": f"torch {torch.__version__}"}
        with quietly():
            for key, read in readers.items():
                with contextlib.suppress(AttributeError, RuntimeError):  # not in this version
                    facts[key] = read()
        return facts

    def notes(self) -> list[Note]:
        if self.torch.cuda.is_initialized() and not records_kernels(self.torch):
            return [Note("device_events_missing.no_cupti")]
        return []
