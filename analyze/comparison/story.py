"""A comparison in words: the headline, and the notes that back it."""

from collections.abc import Iterator, Sequence

from whyidle.analyze.comparison.results import Change, Comparison
from whyidle.analyze.comparison.run import Run
from whyidle.analyze.parts import PARTS
from whyidle.analyze.results import Notice
from whyidle.analyze.wording import brief, count, duration, percent

# With too few steps to measure the noise, only a difference of this factor is surely real.
SURE_FACTOR = 1.5
# Changes smaller than these shares of a step get no note: a function on one side only, and any other.
ONE_SIDED_SHARE = 0.02
NOTABLE_SHARE = 0.05
PLACES = {
    "host": "the host (CPU)",
    "gpu": "the GPU",
    "ranks": "communication between ranks",
    "profiler": "the profiler",
    "unknown": "time that the traces do not explain",
}


def headline(c: Comparison, places: list[str], doubt: str | None) -> str:
    each = " a step with no profiler" if c.unprofiled else _each(c) or " over its whole window"
    times = f"{duration(c.b_ns)}{each} against A's {duration(c.a_ns)}"
    if doubt and any(part.a_ns != part.b_ns for part in c.parts):
        return f"Cannot tell which is faster, as {doubt}: B takes {times}."
    if not places:
        return f"No difference: both take {duration(c.a_ns)}{_each(c) or ' over their whole windows'}."
    if c.within_noise:
        return (
            f"No clear difference: B takes {times}, which is within the noise of {duration(c.noise_ns or 0)}."
        )
    opening = f"B is {_how_much(c.a_ns, c.b_ns)}, at {times}"
    if c.noise_ns is None and max(c.a_ns, c.b_ns) < SURE_FACTOR * min(c.a_ns, c.b_ns):
        opening = f"With too few steps to rule out noise, {opening}"
    elif any(warning.code == "workloads_differ" for warning in c.warnings):
        opening = f"Though the workloads seem to differ, {opening}"
    sign = 1 if c.b_ns > c.a_ns else -1
    moved = sorted(c.parts, key=lambda part: sign * (part.a_ns - part.b_ns))
    is_hidden = moved[0].part == "compute" and "gpu" not in places
    part = moved[0] if is_hidden else next((p for p in moved if p.where in places), moved[0])
    without = [name for name, side in (("A", c.a), ("B", c.b)) if side.device is None]
    what = "arithmetic and other code" if without and part.part == "host_code" else PARTS[part.part].name
    change = f"the time in {what} {_moved(part.b_ns - part.a_ns)}"
    if len(without) == 1:
        return f"{opening}, and {without[0]} shows no GPU activity: {change}."
    if without:
        return f"{opening}: {change}, on the host, as neither shows GPU activity."
    other = {"host": ", not the GPU", "gpu": ", not the host"}.get(places[0], "") if len(places) == 1 else ""
    where = " and ".join(PLACES[place] for place in places)
    link = "but that overlaps a longer wait, so" if is_hidden else "and"
    return f"{opening}: {change}, {link} the difference is in {'both ' * (len(places) > 1)}{where}{other}."


def notes(c: Comparison, a: Run, b: Run) -> list[Notice]:
    found = [*_certainty(c, a, b), *_one_sided(c), *_calls(c), *_devices(c, a, b)]
    return [Notice(code, message) for code, message in found]


def _certainty(c: Comparison, a: Run, b: Run) -> Iterator[tuple[str, str]]:
    if c.noise_ns is None and c.a_ns != c.b_ns:
        has = (
            f"A has {count(len(c.a.steps_ns), 'step')} and B has {len(c.b.steps_ns):,}"
            if c.unit == "step"
            else "Each side is one sample"
        )
        yield "few_steps", f"{has}, too few to tell a difference from noise. Record five steps or more."
    known = {name: run.report.unprofiled for name, run in (("A", a), ("B", b)) if run.report.unprofiled}
    if c.unprofiled:
        message = (
            "The headline is about the steps with no profiler. The other figures are as recorded, when a "
            f"step took {duration(c.a_ns)} in A and {duration(c.b_ns)} in B."
        )
        if c.unprofiled.rough:
            message += " The true times are rough: version 0.1 timed steps up to 55% too long."
        yield "profiler_overhead", message
    elif c.a_ns != c.b_ns and (
        known or any(w.code == "profiler_overhead" for run in (a, b) for w in run.report.warnings)
    ):
        yield (
            "profiler_overhead",
            "These times include the profiler's cost, which may differ between the two. Give both true step "
            "times with --step-time-a and --step-time-b.",
        )


def _one_sided(c: Comparison) -> Iterator[tuple[str, str]]:
    for side, total in (("a", c.a_ns), ("b", c.b_ns)):
        name = side.upper()
        functions = [row for row in c.functions if row.only == side]
        if mode := next((row for row in functions if row.name.endswith(": __torch_function__")), None):
            source = (
                "torch.set_default_device sends every torch call through it; pass device= instead."
                if "utils/_device.py" in mode.name
                else "A torch function mode or a tensor subclass sends torch calls through it."
            )
            yield "torch_function_mode", f"Only {name} runs {_priced(c, mode)}. {source}"
        own = [row for row in (*functions, *c.ops) if row.only == side and row is not mode]
        own.sort(key=lambda row: -row.a_ns - row.b_ns)
        large = [row for row in own[:3] if row.a_ns + row.b_ns >= ONE_SIDED_SHARE * total]
        if large and c.a.format == c.b.format:  # two profilers record different names
            yield "one_side_only", f"Only {name} runs {', '.join(_priced(c, row) for row in large)}."


def _calls(c: Comparison) -> Iterator[tuple[str, str]]:
    if factor := c.host_factor:
        slow, fast = "BA" if factor > 1 else "AB"
        unlike = any(setting.key.startswith("profiler.") for setting in c.environment)
        causes = "a slower or busier CPU" + (", or the profiler's settings" if unlike else "")
        if c.a.device is None:
            causes += ", or larger inputs"
        yield (
            "slower_cpu",
            f"Nearly every host op takes about {max(factor, 1 / factor):.2f} times as long in {slow} as in "
            f"{fast}. That points to {causes}.",
        )
    tables: dict[str, Sequence[Change]] = {
        "Host time in ops": c.ops,
        "GPU time in kernels and copies": c.kernels,
    }
    for title, rows in tables.items():
        more, slower = sum(r.more_calls_ns for r in rows), sum(r.slower_calls_ns for r in rows)
        if c.comparable and _matters(c, more + slower) and (c.a.device is None) == (c.b.device is None):
            top = max(rows, key=lambda row: (row.b_ns - row.a_ns) * (more + slower))
            yield (
                "calls",
                f"{title} {_moved(more + slower)}{_each(c)}: {_why(more, slower)}. "
                f"The largest change is {brief(top.name, 70)} ({_signed(top.b_ns - top.a_ns)}).",
            )


def _devices(c: Comparison, a: Run, b: Run) -> Iterator[tuple[str, str]]:
    (fast_ns, fast_name, fast), (slow_ns, slow_name, slow) = sorted([(c.a_ns, "A", c.a), (c.b_ns, "B", c.b)])
    is_clear = c.comparable and _matters(c, slow_ns - fast_ns) and not c.within_noise
    if (fast.device is None) != (slow.device is None):
        message = (
            f"{fast_name if fast.device is None else slow_name} has no GPU activity, so its parts split "
            "the main thread's time, arithmetic included."
        )
        if fast.device is None and is_clear and 2 * slow.busy_ns < slow_ns:
            message += (
                f" {slow_name}'s GPU works for only {duration(slow.busy_ns)} of its {duration(slow_ns)}: "
                "getting the work to it costs more than it saves."
            )
        yield "one_side_without_gpu", message
    elif is_clear and fast.device is not None:
        if fast.busy_ns / max(fast_ns, 1) < slow.busy_ns / slow_ns - 0.01:
            yield (
                "faster_with_less_use",
                f"{fast_name} is the better run, though its GPU is busy {percent(fast.busy_ns, fast_ns)} "
                f"of the time against {percent(slow.busy_ns, slow_ns)}. Time is what counts, not GPU use.",
            )
        if slow.busy_ns < (1 - NOTABLE_SHARE) * fast.busy_ns:
            yield (
                "faster_gpu_waits",
                f"{slow_name}'s GPU does its work in {duration(slow.busy_ns)} against "
                f"{duration(fast.busy_ns)}, but then waits for longer than it saved.",
            )
    for name, run in (("A", a), ("B", b)):
        if len(devices := run.report.devices) > 1:
            shares = ", ".join(f"GPU {d.device} {percent(d.busy_ns, d.busy_ns + d.idle_ns)}" for d in devices)
            yield "several_devices", f"{name} is compared by its busiest GPU. Their busy shares: {shares}."


def _why(more: int, slower: int) -> str:
    number = f"from {'fewer' if more < 0 else 'more'} calls"
    speed = f"from {'faster' if slower < 0 else 'slower'} calls"
    if more and slower:
        return f"{_signed(more)} {number} and {_signed(slower)} {speed}"
    return f"all {number if more else speed}"


def _matters(c: Comparison, ns: int) -> bool:
    return ns != 0 and abs(ns) >= NOTABLE_SHARE * min(c.a_ns, c.b_ns)


def _each(c: Comparison) -> str:
    return " a step" if c.unit == "step" else ""


def _how_much(a_ns: int, b_ns: int) -> str:
    """One ratio whichever side is A, so that swapping them only changes the word."""
    low, high = sorted((max(a_ns, 1), max(b_ns, 1)))
    amount = f"{high / low:,.1f} times" if high >= 1.95 * low else percent(high - low, low)
    return f"{amount} {'slower' if b_ns > a_ns else 'faster'}"


def _moved(ns: int) -> str:
    return f"{'grew' if ns > 0 else 'fell'} by {duration(abs(ns))}"


def _signed(ns: int) -> str:
    return "+" * (ns > 0) + duration(ns)


def _priced(c: Comparison, row: Change) -> str:
    calls = row.a_calls + row.b_calls
    often = f"{count(calls, 'call')} and " if calls >= 1 else ""
    return f"{brief(row.name, 70)} ({often}{duration(row.a_ns + row.b_ns)}{_each(c)})"
