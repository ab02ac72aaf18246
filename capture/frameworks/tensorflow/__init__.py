"""TensorFlow 2, and Keras on it."""

from ..interface import Framework
from . import hooks, ranges
from .profiler import TensorFlowProfiler

TENSORFLOW = Framework(
    name="tensorflow",
    title="TensorFlow",
    profiler=TensorFlowProfiler,
    hooks=hooks.AFTER_IMPORT,
    listens=ranges.listens,
    begin_range=ranges.begin,
)
