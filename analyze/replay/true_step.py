"""How long a step takes with no profiler, if anything says."""

from dataclasses import dataclass

from whyidle.analyze.results import Window
from whyidle.analyze.storage.arrays import Array


@dataclass(frozen=True)
class TrueStep:
    ns: int
    source: str  # given or capture
    rough: bool = False
    pinned: Array | None = None  # see pins.py


def as_timed(facts: dict[str, str]) -> int | None:
    """The mean of the steps that a capture timed."""
    timed = facts.get("capture.unprofiled_step_ns", "")
    return int(timed) if timed.isdecimal() else None


def find(given_ns: int | None, facts: dict[str, str], window: Window) -> TrueStep | None:
    if given_ns is not None:
        return TrueStep(given_ns, "given")
    timed = as_timed(facts)
    # A capture timed its own steps, and not a range that was chosen later.
    if not (timed and window.source == "marks" and window.steps):
        return None
    if facts.get("timed_before_profiling"):
        return TrueStep(timed, "capture")
    return TrueStep(max(min(timed, window.duration_ns // window.steps), 1), "capture", rough=True)
