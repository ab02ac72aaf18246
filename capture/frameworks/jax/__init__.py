"""JAX, and the libraries on it, such as Flax."""

from ..interface import Framework
from . import hooks, ranges
from .profiler import JaxProfiler, has_backend

JAX = Framework(
    name="jax",
    title="JAX",
    profiler=JaxProfiler,
    hooks=hooks.AFTER_IMPORT,
    listens=ranges.listens,
    begin_range=ranges.begin,
    is_in_use=has_backend,  # TensorFlow imports JAX wherever that is installed
)
