"""Reads traces and explains their idle time. The names here are the public ones; see docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Comparison", "Report", "Trace", "TraceError", "analyze", "compare"]

if TYPE_CHECKING:
    from whyidle.analyze.comparison import Comparison
    from whyidle.analyze.results import Report
    from whyidle.analyze.storage.errors import TraceError
    from whyidle.analyze.trace import Trace, analyze, compare
else:
    # Each name is loaded when it is first used, so that one part of this package can load before the rest.
    _MODULES = {"Comparison": "comparison", "Report": "results", "TraceError": "storage.errors"}

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'trace')}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
