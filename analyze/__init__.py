"""Reads traces and explains their idle time. The names here are the public ones; see docs/python-api.md."""

from whyidle.analyze.comparison import Comparison
from whyidle.analyze.results import Report
from whyidle.analyze.storage.errors import TraceError
from whyidle.analyze.trace import Trace, analyze, compare

__all__ = ["Comparison", "Report", "Trace", "TraceError", "analyze", "compare"]
