"""Replays the recording: with the profiler taken out, and with each of the usual changes."""

from whyidle.analyze.attribution import Attribution
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.replay import program, what_if
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.replay.program import Program
from whyidle.analyze.replay.true_step import TrueStep
from whyidle.analyze.results import WhatIf, Window


def predict(
    replay: Replay,
    window: Window,
    attributed: Attribution,
    true_step: TrueStep | None,
    stacks: Stacks,
    has_input: bool,
) -> tuple[Program, Program, dict[str, WhatIf]]:
    """The recorded program; the unprofiled one, or that again if none fits the trace; and the scenarios."""
    as_recorded = replay.run(Edit())
    recorded = Program(
        replay,
        as_recorded.duration_ns,
        window.duration_ns,
        attributed.parts,
        attributed.idle,
        attributed.unseen_ns,
    )
    recorded = program.without_free_waits(recorded)
    chosen = recorded
    if true_step and window.steps:
        chosen = program.without_profiler(recorded, true_step, window.steps) or recorded
    sleeps = stacks.under(stacks.of("sleep"))
    rows = what_if.run(as_recorded, chosen, bool(window.steps), bool(attributed.devices), has_input, sleeps)
    return recorded, chosen, rows
