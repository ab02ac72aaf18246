"""Named ranges in TensorFlow's profiler."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..interface import End

_modules: dict[str, Any] = sys.modules
_TRACE = "tensorflow.python.profiler.trace"


def listens() -> bool:
    # A flag in older versions, a function in newer ones; absent while TensorFlow is being imported.
    enabled = getattr(_modules.get(_TRACE), "enabled", False)
    return bool(enabled() if callable(enabled) else enabled)


def begin(name: str) -> End:
    # A trailing # would be read as the end of TensorFlow's key=value list.
    trace = _modules[_TRACE].Trace(name.rstrip("#"))
    return functools.partial(trace.__exit__, None, None, None)
