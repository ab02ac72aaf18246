"""Which part makes the slower side slower, and whether that is the CPU's doing or the GPU's."""

from collections import Counter
from dataclasses import dataclass, field

from whyidle.analyze.comparison.results import Judged, Part
from whyidle.analyze.comparison.run import ComparedRun

# The parts that changed beyond their noise must hold this share of the difference to explain it.
EXPLAINED_SHARE = 0.5
# A second place shares the blame if its change is at least this share of the first place's change.
RUNNER_UP = 0.5
# A place is cleared of blame when none of its parts grew by this share of the difference.
CLEARED_SHARE = 0.25


@dataclass
class Blame:
    part: Part | None = None  # None if the steps vary too much to tell
    places: list[str] = field(default_factory=list)  # one or two values of Part.where
    cleared: str | None = None  # host or gpu
    overlapped: Part | None = None  # longer kernels that cost nothing, as the GPU had time to spare


def assign(judged: Judged, a: ComparedRun, b: ComparedRun) -> Blame:
    change = judged.b_ns - judged.a_ns
    slow = b if change > 0 else a

    def growth(part: Part) -> int:
        """Return how much longer the part takes on the slower side."""
        return (part.b_ns - part.a_ns) * (1 if change > 0 else -1)

    clear = sorted((part for part in judged.parts if not part.within_noise), key=growth, reverse=True)
    if not change or sum(max(growth(part), 0) for part in clear) < EXPLAINED_SHARE * abs(change):
        return Blame()
    extra: Counter[str] = Counter()
    for part in clear:
        extra[part.where] += growth(part)
    compute = next((part for part in clear if part.part == "compute" and growth(part) > 0), None)
    waits = [part for part in judged.parts if part.where not in ("gpu", "pauses")]
    hidden = 0
    if compute and waits and a.device and b.device:
        hidden = _hidden_ns(compute, slow, min(judged.a_ns, judged.b_ns))
        extra["gpu"] -= hidden
        extra[max(waits, key=lambda part: part.b_ns if change > 0 else part.a_ns).where] += hidden
    top = extra.most_common(2)
    places = [place for place, ns in top if ns >= RUNNER_UP * top[0][1] and ns > 0]
    large = [part for part in judged.parts if growth(part) >= CLEARED_SHARE * abs(change)]
    overlapped = None
    if compute and compute in large and "gpu" not in places:
        if 2 * hidden > growth(compute):
            overlapped = compute
        else:
            places = [*places[:1], "gpu"]
    other = {"host": "gpu", "gpu": "host"}.get(places[0]) if len(places) == 1 else None
    blamed = next((part for part in clear if part.where in places and growth(part) > 0), None)
    return Blame(
        part=None if overlapped and blamed not in large else blamed,
        places=places,
        cleared=None if any(part.where == other for part in large) else other,
        overlapped=overlapped,
    )


def _hidden_ns(compute: Part, slow: ComparedRun, fast_step_ns: int) -> int:
    """Return how much of the kernels' growth costs nothing, because it only fills the GPU's idle time."""
    slow_ns, grown = max(compute.a_ns, compute.b_ns), abs(compute.b_ns - compute.a_ns)
    halved = next(each.saving_ns for each in slow.report.what_if if each.scenario == "gpu_2x") / slow.units
    hidden = max(round(grown - halved * max(1, 2 * grown / slow_ns)), 0)
    # Kernels that fill their step, or outlast the other run's whole step, are a limit whatever the CPU does.
    # If the CPU is a limit as well, the two share the blame.
    is_limit = slow.report.verdict.label == "gpu_bound" or slow_ns > fast_step_ns
    return min(hidden, grown // 2) if is_limit else hidden
