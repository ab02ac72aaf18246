"""What a report must say when the recording is not the one that was planned."""

from __future__ import annotations

from ..messages import note
from .recording import Recording

NO_STEPS = note(
    "no_steps",
    "No steps were found, so this is a time window. If the program was still starting, use --delay; "
    "to mark its steps, call whyidle.capture.step().",
)
NO_BURST = note(
    "burst_not_recorded",
    "Most of the time went into a stretch with no optimizer step, and only part of that was recorded. "
    "To include the optimizer's steps, let the program run for more cycles.",
)
NO_PAUSE = note(
    "pause_not_recorded",
    "The program spends long stretches with no optimizer step, and none of them was recorded. Let it run for "
    "more cycles, or record a time window with --seconds.",
)


def for_draft(recording: Recording) -> dict[str, str]:
    if recording.source == "time":
        what, remedy = "No steps were found, so this is a short stretch of its start", "use --seconds"
    else:
        what, remedy = "These are warm-up steps, which may be slower than later ones", "use --warmup 0"
    message = f"The program ended before the usual recording. {what}. Let it run longer, or {remedy}."
    return note("short_program", message)
