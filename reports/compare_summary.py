"""The summary that `whyidle compare` prints: the answer first."""

from collections.abc import Iterator

from whyidle.analyze.comparison import Comparison
from whyidle.analyze.comparison.caveats import with_own_option
from whyidle.analyze.comparison.environment import LAST
from whyidle.analyze.comparison.headline import SUBJECTS
from whyidle.analyze.comparison.results import Change
from whyidle.analyze.results.parts import COMPARED_PARTS
from whyidle.analyze.results.wording import brief, duration
from whyidle.reports import markdown
from whyidle.reports.outline import Answer, Block, Heading, Line, Outline, Table, as_text
from whyidle.reports.report_summary import where_and_fix
from whyidle.reports.text import printable

MAX_PARTS = 6
MAX_NAMES = 4
MAX_SETTINGS = 6
NAME_WIDTH = 62


def text(c: Comparison) -> str:
    return as_text(_outline(c))


def as_markdown(c: Comparison, gate: str) -> str:
    title = f": {markdown.code(c.a.name)} (A) against {markdown.code(c.b.name)} (B)"
    return markdown.document(title, _outline(c), gate, c.warnings)


def _outline(c: Comparison) -> Outline:
    simulated = " or ".join(name for name, side in (("A", c.a), ("B", c.b)) if side.simulated)
    settings: list[Block] = [Line(setting, indent=2) for setting in _settings(c)]
    return [
        [
            Line(simulated and f"SIMULATED: no figure of {simulated} was measured on a GPU."),
            Answer(c.headline),
        ],
        list(_sides(c)),
        [] if c.doubt else [_parts(c)],
        [Line(note.message, "Note") for note in c.notes],
        list(_names(c)),
        [Heading("What differs between the machines:"), *settings] if settings else [],
    ]


def _signed(ns: int) -> str:
    return "+" * (ns > 0) + duration(ns) if ns else "0"


def _sides(c: Comparison) -> Iterator[Block]:
    for letter, side in (("A", c.a), ("B", c.b)):
        gpu = f", on {brief(side.device, 60)}" if side.device else ""
        yield Heading(f"{side.name} ({side.window.description}{gpu})", f"{letter}:")
        yield Line(with_own_option(side.verdict.headline, letter), "Verdict", indent=3)
        if side.first_finding:
            yield from where_and_fix(side.first_finding, len("Verdict: "))


def _parts(c: Comparison) -> Table:
    judged = c.judged
    shown = judged.parts if len(judged.parts) <= MAX_PARTS + 1 else judged.parts[:MAX_PARTS]
    rows = [(COMPARED_PARTS[p.part].title, p.a_ns, p.b_ns, p.within_noise) for p in shown]
    if rest := judged.parts[len(shown) :]:
        rows.append((f"{len(rest)} other parts", sum(p.a_ns for p in rest), sum(p.b_ns for p in rest), None))
    table = []
    for title, a_ns, b_ns, is_noise in [*rows, ("Total", judged.a_ns, judged.b_ns, judged.within_noise)]:
        a, b = (duration(ns) if ns else "0" for ns in (a_ns, b_ns))
        table.append((title, a, b, _signed(b_ns - a_ns), "within noise" if is_noise and a_ns != b_ns else ""))
    return Table((SUBJECTS[judged.basis].capitalize(), "A", "B", "B - A", ""), table)


def _names(c: Comparison) -> Iterator[Table]:
    """The tables of ops, kernels and other names that help to explain a clear difference."""
    change = c.judged.b_ns - c.judged.a_ns
    # Behind a graph or a compiler, calls that still run would be listed as gone.
    hides_calls = any(note.code in ("cuda_graph", "compiled") for note in c.notes)
    if c.doubt or c.per_sample or c.judged.within_noise or hides_calls:
        return
    on_gpu = c.judged.gpu_work_changed and sum(row.b_ns - row.a_ns for row in c.kernels) * change > 0
    changes: dict[str, list[Change]] = {
        "CPU time": [*(c.ops or c.ranges + c.api_calls), *c.functions],
        "GPU time": [*c.kernels] if on_gpu else [],
    }
    for title, rows in changes.items():
        large = [row for row in rows if 20 * (row.b_ns - row.a_ns) * change > change * change]
        if not large:
            continue
        heading = f"Largest changes in {title}{', in each step' if c.unit == 'step' else ''}"
        last = "B - A" if c.judged.fits_names else "time in B"
        table = []
        for row in sorted(large, key=lambda row: -abs(row.b_ns - row.a_ns))[:MAX_NAMES]:
            a, b = (
                f"{calls:,.0f}" if calls >= 10 else f"{calls:.2g}" for calls in (row.a_calls, row.b_calls)
            )
            # Times that were measured on another step than the headline's would not add up to it.
            moved = _signed(row.b_ns - row.a_ns) if c.judged.fits_names else "more" if change > 0 else "less"
            table.append((brief(printable(row.name), NAME_WIDTH), a, b, moved))
        yield Table((heading, "calls in A", "in B", last), table)


def _settings(c: Comparison) -> Iterator[str]:
    known = [each for each in c.environment if None not in (each.a, each.b) and not each.key.startswith(LAST)]
    for setting in known[:MAX_SETTINGS]:
        key, a, b = (brief(text or "", 100) for text in (setting.key, setting.a, setting.b))
        if key == "speed_probe_ns" and a.isdecimal() and b.isdecimal():
            yield f"A fixed test of the CPU takes {duration(float(a))} in A and {duration(float(b))} in B."
        else:
            yield f"{key} is {a} in A and {b} in B."
