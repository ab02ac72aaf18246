"""Named ranges in JAX's profiler."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..interface import End

SESSION_NAMES = ("session", "profile_session")  # of the running profile in JAX's state: now, and earlier

_modules: dict[str, Any] = sys.modules


def listens() -> bool:
    try:
        profiler = _modules["jax._src.profiler"]
        if profiler._profiler_server is None:  # asking XLA costs more, and only a server makes it necessary
            state = vars(profiler._profile_state)
            return any(map(state.get, SESSION_NAMES))
        return bool(profiler.TraceAnnotation.is_enabled())
    except (KeyError, AttributeError):  # it is still being imported
        return False


def begin(name: str) -> End:
    # A trailing # would be read as the end of XLA's key=value list.
    annotation = _modules["jax._src.profiler"].TraceAnnotation(name.rstrip("#"))
    annotation.__enter__()
    return functools.partial(annotation.__exit__, None, None, None)
