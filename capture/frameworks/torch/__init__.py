"""PyTorch, from 1.9 on."""

from ..interface import Framework
from . import hooks, ranges
from .profiler import TorchProfiler

TORCH = Framework(
    name="torch",
    title="torch",
    profiler=TorchProfiler,
    hooks=hooks.AFTER_IMPORT,
    listens=ranges.listens,
    begin_range=ranges.begin,
)
