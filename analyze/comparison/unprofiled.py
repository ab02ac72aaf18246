"""The comparison of two programs as they run with no profiler, where both true step times are known."""

import math
from collections import Counter

from whyidle.analyze.comparison import parts
from whyidle.analyze.comparison.results import Judged
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.results import WholeRun, selection
from whyidle.analyze.results.parts import BUSY, kind_of_pause

# Two timings of one program differ by this much, however even its recorded steps are.
LEAST_NOISE = 0.03
# Up to this much, a run's steps are longer than the timed ones by chance, and of the same make-up.
DRIFT = 0.1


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
    return max(min(whole.steps if (whole := _whole_run(run)) else run.units for run in (a, b)), 1)


def mean_step(run: ComparedRun) -> dict[str, int]:
    """By the whole run's clock where there is one, as the timed steps may have missed the slow ones."""
    assert run.report.unprofiled
    times = selection.parts(run.report, run.report.unprofiled)
    if (whole := _whole_run(run)) is None:
        return times
    pauses: Counter[str] = Counter()
    for part in whole.parts:
        if part.part == "pause":
            pauses[kind_of_pause(part.kind).id] += part.ns // max(whole.steps - 1, 1)
    working = max((whole.mean_step_ns or 0) - pauses.total(), 0)
    return _stretch(times, working) | pauses


def _whole_run(run: ComparedRun) -> WholeRun | None:
    step, whole = run.report.unprofiled, run.report.run
    return whole if step and step.source != "given" and whole and whole.mean_step_ns else None


def _stretch(times: dict[str, int], length: int) -> dict[str, int]:
    """A step's parts, made to add up to another length."""
    timed = sum(times.values())
    if length > (1 + DRIFT) * timed:
        return times | {"slow_steps": length - timed}
    # The same kernels take the same time, so it is the waits that vary, if they are long enough to.
    waits = {part: ns for part, ns in times.items() if part not in BUSY}
    varying = waits if sum(waits.values()) > abs(length - timed) else times
    before = sum(varying.values())
    after = before + length - timed
    result = times | {part: ns * after // max(before, 1) for part, ns in varying.items()}
    result[max(result, key=lambda part: result[part])] += length - sum(result.values())  # lost to rounding
    return result
