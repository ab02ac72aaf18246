"""The summary that `whyidle compare` prints: the answer first."""

from collections.abc import Iterator

from whyidle.analyze.comparison import Comparison
from whyidle.analyze.comparison.results import Change
from whyidle.analyze.parts import PARTS, VERDICTS
from whyidle.analyze.wording import brief, duration, percent
from whyidle.reports.text import WIDTH, printable, wrap

MAX_PARTS = 6
MAX_NAMES = 4
MAX_SETTINGS = 6


def summary(c: Comparison) -> str:
    sections = (
        _answer(c),
        _parts(c),
        (wrap(note.message, "- ") for note in c.notes),
        _names(c),
        _settings(c),
    )
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _signed(ns: int) -> str:
    return "+" * (ns > 0) + duration(ns) if ns else "0"


def _answer(c: Comparison) -> Iterator[str]:
    if simulated := [name for name, side in (("A", c.a), ("B", c.b)) if side.simulated]:
        yield f"SIMULATED: no figure of {' or '.join(simulated)} was measured on a GPU."
    yield wrap(c.headline)
    for name, side, total in (("A", c.a, c.a_ns), ("B", c.b, c.b_ns)):
        use = f" {brief(side.device, 40)}, {percent(side.busy_ns, total)} busy." if side.device else ""
        yield f"{name}: {brief(printable(side.trace), WIDTH - 6)}"
        yield wrap(f"{VERDICTS[side.verdict.label].title}.{use} Window: {side.window.description}.", "   ")


def _parts(c: Comparison) -> Iterator[str]:
    shown = c.parts if len(c.parts) <= MAX_PARTS + 1 else c.parts[:MAX_PARTS]
    rows = [(PARTS[p.part].title, p.a_ns, p.b_ns, p.within_noise) for p in shown]
    if rest := c.parts[len(shown) :]:
        rows.append((f"{len(rest)} other parts", sum(p.a_ns for p in rest), sum(p.b_ns for p in rest), None))
    heading = "The median step:" if c.unit == "step" else "The whole window:"
    yield f"{heading:<24}{'A':>10}{'B':>10}{'B - A':>11}"
    for title, a_ns, b_ns, is_noise in [*rows, ("Total", c.a_ns, c.b_ns, c.within_noise)]:
        a, b = (duration(ns) if ns else "0" for ns in (a_ns, b_ns))
        remark = "  within noise" if is_noise and a_ns != b_ns else ""
        yield f"  {title:<22}{a:>10}{b:>10}{_signed(b_ns - a_ns):>11}{remark}"


def _names(c: Comparison) -> Iterator[str]:
    """Only when there is a difference to explain."""
    tables: dict[str, list[Change]] = {
        "CPU time": [*(c.ops or c.ranges + c.api_calls), *c.functions],
        "GPU time": [*c.kernels],
    }
    for title, rows in tables.items():
        large = [row for row in rows if 20 * abs(row.b_ns - row.a_ns) > abs(c.b_ns - c.a_ns)]
        if not large or c.within_noise:
            continue
        heading = f"Largest changes in {title}{', a step' if c.unit == 'step' else ''}:"
        yield f"{heading:<58}{'calls in A':>11}{'in B':>9}{'B - A':>11}"
        for row in sorted(large, key=lambda row: -abs(row.b_ns - row.a_ns))[:MAX_NAMES]:
            a, b = (
                f"{calls:,.0f}" if calls >= 10 else f"{calls:.2g}" for calls in (row.a_calls, row.b_calls)
            )
            yield f"  {brief(printable(row.name), 52):<56}{a:>11}{b:>9}{_signed(row.b_ns - row.a_ns):>11}"


def _settings(c: Comparison) -> Iterator[str]:
    known = [setting for setting in c.environment if setting.a is not None and setting.b is not None]
    if known:
        yield f"{'The machines differ in:':<32}{'A':<34}B"
    for setting in known[:MAX_SETTINGS]:
        a, b = (brief(printable(value or ""), 30) for value in (setting.a, setting.b))
        key = (
            "ns for a fixed CPU loop"
            if setting.key == "speed_probe_ns"
            else brief(printable(setting.key), 26)
        )
        yield f"  {key:<30}{a:<34}{b}"
