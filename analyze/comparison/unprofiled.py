"""The comparison of two programs as they run with no profiler, where both true step times are known."""

import math
from collections import Counter

from whyidle.analyze.comparison import parts
from whyidle.analyze.comparison.results import Judged
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.results import selection
from whyidle.analyze.results.parts import STEPS

# Two timings of one program differ by this much, however even its recorded steps are.
LEAST_NOISE = 0.03


def judge(
    a: dict[str, int], b: dict[str, int], a_recorded: parts.Steps, b_recorded: parts.Steps, timed: int
) -> Judged:
    """The recorded steps tell how much a step varies. A mean over more steps varies less."""
    recorded = parts.by_median(a_recorded, b_recorded)
    shorter = min(sum(a.values()), sum(b.values()))
    scale = shorter / max(recorded.a_ns, recorded.b_ns, 1)
    scale *= math.sqrt(min(min(len(a_recorded), len(b_recorded)) / timed, 1))
    varies = parts.margins(a_recorded, b_recorded, parts.noise)
    noise = {part: round(max(scale * varies.get(part, 0), parts.LEAST_NOISE * shorter)) for part in a | b}
    noise[parts.TOTAL] = round(max(scale * varies.get(parts.TOTAL, 0), LEAST_NOISE * shorter))
    return parts.side_by_side("unprofiled", Counter(a), Counter(b), noise)


def timed_steps(a: ComparedRun, b: ComparedRun) -> int:
    """How many steps stand behind the less certain of the two true times."""

    def steps(run: ComparedRun) -> int:
        step, whole = run.report.unprofiled, run.report.run
        return whole.steps if whole and step and step.source != "given" else run.units

    return max(min(steps(a), steps(b)), 1)


def mean_step(run: ComparedRun) -> dict[str, int]:
    """The parts of the steps, and each other phase of the loop. They add up to the report's true step."""
    report = run.report
    phases: Counter[str] = Counter()
    for row in report.breakdown:
        phases[row.phase] += row.ns * (row.phase != STEPS.id)
    others = {phase: ns // (report.window.steps or 1) for phase, ns in phases.items() if ns}
    return selection.parts(report, report.unprofiled) | others
