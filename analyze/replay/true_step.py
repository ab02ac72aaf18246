"""How long a step takes with no profiler, if anything says."""

from dataclasses import dataclass

from whyidle.analyze.results import Window
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run.run import RunAccount


@dataclass(frozen=True)
class TrueStep:
    ns: int
    source: str  # given or capture
    rough: bool = False
    run: RunAccount | None = None  # if its steps are the trace's, so that its clock holds for them
    pinned: Array | None = None  # see pins.py
    evened_out: Array | None = None  # see time_slices.py


def as_timed(facts: dict[str, str]) -> int | None:
    """The mean of the steps that a capture timed."""
    timed = facts.get("capture.unprofiled_step_ns", "")
    return int(timed) if timed.isdecimal() else None


def find(
    given_ns: int | None, facts: dict[str, str], window: Window, run: RunAccount | None
) -> TrueStep | None:
    if given_ns is not None:
        return TrueStep(given_ns, "given")
    # A capture timed its own steps, and not a range that was chosen later.
    if not (window.source == "marks" and window.steps):
        return None
    sources = {run and run.facts.step_source, facts.get("capture.step_source")} - {None}
    run = run if run and run.step_ns > 0 and len(sources) <= 1 else None
    timed = run.step_ns if run and facts.get("format") == "samples" else as_timed(facts)
    if not timed:
        return None
    if facts.get("timed_before_profiling"):
        return TrueStep(timed, "capture", run=run)
    return TrueStep(max(min(timed, window.duration_ns // window.steps), 1), "capture", rough=True)
