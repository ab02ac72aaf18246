"""Lines up ops, functions and kernels of two runs, and tells more calls from slower calls."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable

from whyidle.analyze.comparison.results import Change, KernelChange
from whyidle.analyze.comparison.run import ComparedRun, Cost
from whyidle.analyze.events import frames

NOTHING = Cost(0, 0)

# "Every op is slower by one factor" takes this many ops, of which this share lie within this band of it.
MIN_OPS = 5
AGREEING_SHARE = 0.7
BAND = 1.3
# A smaller factor is within what two runs on one machine show.
LEAST_FACTOR = 1.2
MAX_FOLDERS = 20


def host_changes(kind: str, a: ComparedRun, b: ComparedRun) -> list[Change]:
    """Empty if one side does not record this kind: its names would all pass for missing."""
    recorded = [run.host[kind] or (kind == "module" and run.host["function"]) for run in (a, b)]
    if not all(recorded):
        return []
    old, new = a.host[kind], b.host[kind]
    if kind == "function":
        old, new = _match_frames(old, new)
    return _changes(old, new, a.units, b.units)


def kernel_changes(a: ComparedRun, b: ComparedRun) -> list[KernelChange]:
    """Vendors name kernels differently, and inner ops too, so the innermost op that both have decides."""
    ops = set.intersection(*({op["name"] for row in run.launched for op in row.ops} for run in (a, b)))
    ranges = set.intersection(*({name for row in run.launched for name in row.ranges} for run in (a, b)))
    kernels = {row.name for row in a.launched} & {row.name for row in b.launched}

    def group(run: ComparedRun) -> tuple[dict[str, Cost], dict[str, Counter[str]]]:
        costs, counted = [], set()
        members: dict[str, Counter[str]] = defaultdict(Counter)
        for row in run.launched:
            name, calls = row.name, row.calls
            if op := next((op for op in row.ops if op["name"] in ops), None):
                # Calls of the op count, since one vendor may take two kernels where another takes one.
                name, calls = op["name"], 0 if op["stack"] in counted else max(op["calls"], 1)
                counted.add(op["stack"])
            elif name not in kernels:
                name = next((each for each in row.ranges if each in ranges), name)
            costs.append((name, Cost(calls, row.ns)))
            members[name][row.name] += row.ns
        return _summed(costs), members

    (old, in_a), (new, in_b) = group(a), group(b)
    return [
        KernelChange(**vars(row), a_kernels=_longest(in_a[row.name]), b_kernels=_longest(in_b[row.name]))
        for row in _changes(old, new, a.units, b.units)
    ]


def common_factor(changes: list[Change]) -> float | None:
    """B's time per call over A's, if it is about the same for most names and is not 1."""
    logs = [
        math.log(row.b_ns / row.b_calls) - math.log(row.a_ns / row.a_calls)
        for row in changes
        if row.a_ns and row.b_ns and min(row.a_calls, row.b_calls) >= 1
    ]
    if len(logs) < MIN_OPS or abs(usual := statistics.median(logs)) < math.log(LEAST_FACTOR):
        return None
    band = min(math.log(BAND), 0.75 * abs(usual))  # an op that did not change never agrees
    agreeing = sum(abs(each - usual) <= band for each in logs)
    return math.exp(usual) if agreeing >= AGREEING_SHARE * len(logs) else None


def _longest(times: Counter[str]) -> list[str]:
    return sorted(times, key=lambda name: (-times[name], name))[:3]


def _summed(costs: Iterable[tuple[str, Cost]]) -> dict[str, Cost]:
    totals: dict[str, Cost] = {}
    for name, cost in costs:
        so_far = totals.get(name, NOTHING)
        totals[name] = Cost(so_far.calls + cost.calls, so_far.ns + cost.ns)
    return totals


def _changes(a: dict[str, Cost], b: dict[str, Cost], a_units: int, b_units: int) -> list[Change]:
    changes = []
    for name in a.keys() | b.keys():
        old, new = a.get(name, NOTHING), b.get(name, NOTHING)
        a_calls, b_calls = old.calls / a_units, new.calls / b_units
        a_ns, b_ns = round(old.ns / a_units), round(new.ns / b_units)
        only = "b" if name not in a else "a" if name not in b else None
        # Extra calls are priced at the mean of both sides' prices, so that swapping sides only changes signs.
        more = b_ns - a_ns if only else round((b_calls - a_calls) * (a_ns / a_calls + b_ns / b_calls) / 2)
        changes.append(Change(name, only, a_calls, b_calls, a_ns, b_ns, more, b_ns - a_ns - more))
    return sorted(changes, key=lambda row: (-abs(row.b_ns - row.a_ns), -row.a_ns - row.b_ns, row.name))


def _match_frames(a: dict[str, Cost], b: dict[str, Cost]) -> list[dict[str, Cost]]:
    """Rename frames to `file: function`, with as many folders as tell a file from its side's namesakes."""
    parsed = [{name: frame for name in side if (frame := frames.parse(name))} for side in (a, b)]
    namesakes: dict[tuple[str, str], list[set[str]]] = defaultdict(lambda: [set(), set()])
    for side, found in enumerate(parsed):
        for frame in found.values():
            namesakes[_tail(frame.path, 1), frame.qualified][side].add(frame.path)

    def title(name: str) -> str:
        if (frame := frames.parse(name)) is None:
            return name
        sides = namesakes[_tail(frame.path, 1), frame.qualified]
        size = 1 + frame.path.endswith("/__init__.py")
        while size < MAX_FOLDERS and any(
            len({_tail(path, size) for path in each}) < len(each) for each in sides
        ):
            size += 1
        alike = [path for each in sides for path in each if _tail(path, size) == _tail(frame.path, size)]
        return f"{min(alike, key=lambda path: (len(path), path))}: {frame.qualified}"

    return [_summed((title(name), cost) for name, cost in side.items()) for side in (a, b)]


def _tail(path: str, size: int) -> str:
    return "/".join(path.lower().split("/")[-size:])
