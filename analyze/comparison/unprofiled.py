"""The comparison of two programs as they run with no profiler, where both true step times are known."""

from dataclasses import replace

from whyidle.analyze import selection
from whyidle.analyze.comparison import parts
from whyidle.analyze.comparison.results import Comparison, TrueTimes
from whyidle.analyze.comparison.run import Run
from whyidle.analyze.results import Unprofiled, WholeRun

# Two timings of one program differ by this much, however even its recorded steps are.
LEAST_NOISE = 0.03


def restate(recorded: Comparison, a: Run, b: Run) -> Comparison | None:
    """`recorded` with the true times, and their parts, in place of the median steps."""
    first, second = a.report.unprofiled, b.report.unprofiled
    if first is None or second is None:
        return None
    split = parts.split([_mean_step(first, a.report.run)], [_mean_step(second, b.report.run)])
    a_ns, b_ns = sum(part.a_ns for part in split), sum(part.b_ns for part in split)
    noise_share = max((recorded.noise_ns or 0) / max(recorded.a_ns, recorded.b_ns, 1), LEAST_NOISE)
    noise = round(noise_share * min(a_ns, b_ns))
    times = TrueTimes(a_ns, b_ns, abs(b_ns - a_ns) <= noise, first.rough or second.rough)
    return replace(
        recorded,
        a_ns=a_ns,
        b_ns=b_ns,
        parts=split,
        noise_ns=noise,
        within_noise=times.within_noise,
        unprofiled=times,
    )


def _mean_step(step: Unprofiled, run: WholeRun | None) -> dict[str, int]:
    """By the whole run's clock where there is one, as the timed steps may have missed the slow ones."""
    times = selection.step_parts(step)
    if step.source == "given" or run is None or not run.mean_step_ns:
        return times
    paused = sum(part.ns for part in run.parts if part.part == "pause") // max(run.steps - 1, 1)
    working = max(run.mean_step_ns - paused, 0)
    scaled = {part: ns * working // step.step_ns for part, ns in times.items()}
    scaled["host_code"] += run.mean_step_ns - sum(scaled.values())  # the pauses, and what rounding lost
    return scaled
