"""Steps of different batch sizes are different amounts of work, so they are compared by the sample."""

from whyidle.analyze.comparison.results import Judged, PerSample
from whyidle.analyze.comparison.run import ComparedRun

# Two runs' shapes differ if they have less than this share of them in common.
SAME_SHAPES = 0.5


def sizes(a: ComparedRun, b: ComparedRun) -> tuple[int, int] | None:
    """The samples in each side's step, if they are known and differ."""
    old, new = a.report.throughput, b.report.throughput
    if old and new and old.samples_per_step != new.samples_per_step:
        return old.samples_per_step, new.samples_per_step
    return None


def judge(judged: Judged, a: ComparedRun, b: ComparedRun) -> PerSample | None:
    if (both := sizes(a, b)) is None:
        return None
    a_ns, b_ns = judged.a_ns / both[0], judged.b_ns / both[1]
    noise = (judged.noise_ns or 0) / max(min(judged.a_ns, judged.b_ns), 1)
    return PerSample(round(a_ns), round(b_ns), *both, abs(b_ns - a_ns) <= noise * min(a_ns, b_ns))


def may_differ_unseen(a: ComparedRun, b: ComparedRun) -> bool:
    """Whether the same ops get other shapes, and a side's batch size is not known."""
    return not (a.report.throughput and b.report.throughput) and _differ(a.shapes, b.shapes)


def have_other_tensors(a: ComparedRun, b: ComparedRun) -> bool:
    """Whether the same ops or kernels work on other sizes, with no other batch size to explain that."""
    on_same_gpu = a.device is not None and b.device is not None and a.device.name == b.device.name
    return not sizes(a, b) and (_differ(a.shapes, b.shapes) or (on_same_gpu and _differ(a.grids, b.grids)))


def _differ(a: set[tuple[str, str]], b: set[tuple[str, str]]) -> bool:
    """Each pair is a name and a size. Only the names that both sides have count."""
    names = {name for name, _ in a} & {name for name, _ in b}
    old, new = ({each for each in side if each[0] in names} for side in (a, b))
    return len(old & new) < SAME_SHAPES * min(len(old), len(new))
