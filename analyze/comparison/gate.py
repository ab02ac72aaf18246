"""Whether B is fast enough to pass `--fail-if-slower`."""

from whyidle.analyze.comparison.results import Comparison
from whyidle.analyze.results.wording import duration


def check(c: Comparison, allowed_percent: float) -> tuple[bool, str]:
    """Whether B passes, and why. Only a comparison that can be trusted passes."""
    if c.doubt:
        return False, f"The runs cannot be compared, because {c.doubt}."
    if c.a.device and not c.b.device:
        return (
            False,
            "B shows no work on a GPU, and A does. B ran on the CPU, or its kernels were not recorded.",
        )
    if warning := next((each for each in c.warnings if each.code == "shapes_differ"), None):
        return False, warning.message
    times = c.per_sample or c.judged
    extra = 100 * (times.b_ns - times.a_ns) / max(times.a_ns, 1)
    both = f"{duration(times.b_ns)} against {duration(times.a_ns)}{' for a sample' if c.per_sample else ''}"
    message = f"B takes {extra:.1f}% more time than A ({both}), and {allowed_percent:g}% more is allowed."
    if extra <= 0:
        message = f"B takes no more time than A ({both})."
    if c.judged.basis == "median":
        message += " These are typical steps, and leave out a step that was far longer than the rest."
    # A gate that excused noise would pass any slowdown of a noisy run.
    if times.within_noise and extra > allowed_percent:
        message += " That is within the noise, so record more steps."
    return extra <= allowed_percent, message
