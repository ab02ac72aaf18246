"""One run of torch's profiler, from torch 1.9 on.

This uses `torch.autograd.profiler`, on which `torch.profiler` is built. The latter first imports the
compiler, which would hold the program up for over a second.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import inspect
import json
import os
import re
import sys
import warnings
from typing import Any, Iterator

from . import gpus

_TORCHS_WARNINGS = ("ignore", None, Warning, re.compile(r"torch\.|whyidle\."), 0)


def all_threads_config(torch: Any) -> Any:
    """Return None if this version of torch can profile only one thread."""
    try:
        return torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    except (AttributeError, TypeError):
        return None


class Session:
    def __init__(self, torch: Any, with_gpu: bool, with_stack: bool, all_threads: bool) -> None:
        self._torch = torch
        kind = torch.autograd.profiler.profile
        options: dict[str, Any] = {"use_kineto": True, "record_shapes": True, "with_stack": with_stack}
        if with_gpu:
            takes_use_cuda = "use_cuda" in inspect.signature(kind.__init__).parameters
            options.update({"use_cuda": True} if takes_use_cuda else {"use_device": "cuda"})
            _keep_cupti_for_graphs()
        if all_threads:
            options["experimental_config"] = all_threads_config(torch)
        self.metadata = {"record_shapes": "1", **({"with_stack": "1"} if with_stack else {})}
        self.has_started = False
        self._pins: list[Any] = []
        with quietly(), gpus.on_one_in_use(torch):
            self.profile = kind(**options)
            if hasattr(self.profile, "_prepare_trace"):  # before torch 1.10, it starts in one go
                self.profile._prepare_trace()

    def start(self, may_outlive_thread: bool = False) -> None:
        torch = self._torch
        unseen_range = self._open_range() if may_outlive_thread else None  # the profiler does not run yet
        self.has_started = True
        with quietly(), gpus.on_one_in_use(torch):
            getattr(self.profile, "_start_trace", self.profile.__enter__)()
        if unseen_range is not None:
            self._pin(unseen_range)
        distributed = torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            job = {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}
            self.metadata["distributedInfo"] = json.dumps({"backend": distributed.get_backend(), **job})
        if torch.autograd.kineto_available():
            for key, value in self.metadata.items():
                torch.autograd._add_metadata_json(key, value)

    def after_fork(self) -> None:
        """The child will end with the profiler still running. Until then we take no lock in it."""
        if self.has_started:
            atexit.register(lambda: self._pin(self._open_range()))

    def _open_range(self) -> Any:
        return self._torch.autograd.profiler.record_function("whyidle").__enter__()

    def _pin(self, open_range: Any) -> None:
        """The profiler's state belongs to the thread that started it, and is destroyed when that ends.

        If Python has shut down by then, its destructor crashes the process. A future's callback keeps a
        reference to the state, and nothing frees that future unless the profiler is stopped.
        """
        future = self._torch.futures.Future()
        self._pins += [future, open_range._call_end_callbacks_on_future(future)]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pins))

    def stop(self) -> None:
        profile = self.profile
        # Older versions turn every event into a Python object here, slowly, for tables that we never print.
        if self._torch.autograd.kineto_available() and hasattr(profile, "_parse_kineto_results"):
            profile._parse_kineto_results = lambda *args, **kwargs: []
        # Else torch would wait for the current GPU, used or not. We have waited for the GPUs in use.
        profile.use_cuda, profile.use_device = False, None
        with quietly(), gpus.on_one_in_use(self._torch):
            profile.__exit__(None, None, None)
        self._pins.clear()


def _keep_cupti_for_graphs() -> None:
    """Some versions unload CUPTI after a profile, which crashes the compiler's CUDA graphs."""
    settings = sys.modules.get("torch._inductor.config")
    if getattr(getattr(settings, "triton", None), "cudagraphs", False):
        os.putenv("TEARDOWN_CUPTI", "0")  # as `torch.profiler` does, but not in `os.environ`
        os.putenv("DISABLE_CUPTI_LAZY_REINIT", "1")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """`warnings.catch_warnings` would hide other threads' warnings, and make old ones show again."""
    filters: Any = warnings.filters
    filters.insert(0, _TORCHS_WARNINGS)
    try:
        yield
    finally:
        if _TORCHS_WARNINGS in filters:
            filters.remove(_TORCHS_WARNINGS)
