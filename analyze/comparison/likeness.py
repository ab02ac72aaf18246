"""Whether two runs do the same work."""

from collections import Counter
from dataclasses import dataclass

from whyidle.analyze.comparison import per_sample
from whyidle.analyze.comparison.results import KernelChange
from whyidle.analyze.comparison.run import ComparedRun

# One program shares about 90% of its calls between two vendors or framework versions.
SAME_WORK = 0.8
# A fix adds or removes small kernels. Two runs are still one program if the calls whose number did not change
# hold this share of the GPU's time.
SAME_CORE = 0.6
# Fewer kinds of call than this may agree by chance.
LEAST_CORE_ROWS = 8
# No change of precision or of GPU makes the same work this many times as long.
MOST_GPU_FACTOR = 20


@dataclass
class Likeness:
    shared: float | None  # the share of calls in common; None if the traces record no calls of one kind
    multiple: float | None  # B's calls over A's, if B makes the same calls in the same proportions
    related: bool  # they seem to be one program, perhaps changed
    gpu_factor: float  # the longer GPU work over the shorter; 1 unless both have some

    @property
    def same_calls(self) -> bool:
        return self.shared is not None and self.shared >= SAME_WORK


def measure(a: ComparedRun, b: ComparedRun, kernels: list[KernelChange]) -> Likeness:
    """Compare the runs by their ops or by their kernels, whichever agree better."""
    shares, multiples = [], []
    for old, new in zip(_calls(a), _calls(b), strict=True):
        if old and new:
            shares.append(_overlap(old, new, a.units / b.units))
            scale = old.total() / new.total()
            if _overlap(old, new, scale) >= SAME_WORK:
                multiples.append(a.units / b.units / scale)
    multiple = next((each for each in multiples if not _is_near_one(each)), None)
    less, more = sorted(sum(row.ns for row in run.launched) / run.units for run in (a, b))
    factor = more / less if less else 1
    if sizes := per_sample.sizes(a, b):
        factor = max(factor * min(sizes) / max(sizes), 1)
    related = max(shares, default=0) >= SAME_WORK or (
        _same_model(a, b) or (not multiple and (_same_core(kernels) or _same_code_replayed(a, b, factor)))
    )
    return Likeness(max(shares, default=None), multiple, related and factor < MOST_GPU_FACTOR, factor)


def kernels_vanished(a: ComparedRun, b: ComparedRun) -> str | None:
    """Name the side that runs the same ops as the other side, but shows only a fraction of the kernels."""
    (old, in_a), (new, in_b) = _calls(a), _calls(b)
    if not (old and new) or a.replays_graph != b.replays_graph:
        return None
    if _overlap(old, new, a.units / b.units) < SAME_WORK:
        return None
    (few, name), (many, _) = sorted([(in_a.total() / a.units, "A"), (in_b.total() / b.units, "B")])
    return name if 0 < 4 * few < many else None


def _same_model(a: ComparedRun, b: ComparedRun) -> bool:
    old, new = (Counter({name: cost.calls for name, cost in run.host["module"].items()}) for run in (a, b))
    return bool(old and new) and _overlap(old, new, a.units / b.units) >= SAME_WORK


def _same_core(kernels: list[KernelChange]) -> bool:
    steady = [row for row in kernels if row.a_calls and _is_near_one(row.b_calls / row.a_calls)]
    return (
        len(steady) >= LEAST_CORE_ROWS
        and sum(row.a_ns for row in steady) > SAME_CORE * sum(row.a_ns for row in kernels)
        and sum(row.b_ns for row in steady) > SAME_CORE * sum(row.b_ns for row in kernels)
    )


def _same_code_replayed(a: ComparedRun, b: ComparedRun, gpu_factor: float) -> bool:
    """A graph or a compiler hides ops and kernels, so compare the user's functions, or else GPU time."""
    if (a.replays_graph, a.is_compiled) == (b.replays_graph, b.is_compiled):
        return False
    if a.own_functions and b.own_functions:
        return _overlap(Counter(a.own_functions), Counter(b.own_functions), 1) >= SAME_WORK
    return bool(a.device and b.device and a.device.name == b.device.name) and _is_near_one(gpu_factor)


def _is_near_one(ratio: float) -> bool:
    return SAME_WORK < ratio < 1 / SAME_WORK


def _calls(run: ComparedRun) -> list[Counter[str]]:
    kernels: Counter[str] = Counter()
    for row in run.launched:
        kernels[row.name] += row.calls
    ops = run.host["op"] or ({} if kernels else run.host["range"] | run.host["function"])
    return [Counter({name: cost.calls for name, cost in ops.items()}), kernels]


def _overlap(old: Counter[str], new: Counter[str], scale: float) -> float:
    pairs = [(old[name], new[name] * scale) for name in sorted(old | new)]
    return sum(map(min, pairs)) / sum(map(max, pairs))
