"""The summary that `whyidle report` prints: one screen, the answer first."""

from collections.abc import Iterator

from whyidle.analyze.results import Finding, Report, selection
from whyidle.analyze.results.parts import PHASES, WORK_CLASSES
from whyidle.analyze.results.summary import TRY_COMMAND, Gain, Summary
from whyidle.analyze.results.wording import brief, count, duration, percent, size
from whyidle.reports import markdown
from whyidle.reports.outline import Answer, Block, Heading, Line, Outline, Table, as_text
from whyidle.reports.text import printable

SIMULATED = "SIMULATED trace: no figure here was measured on a GPU."
SCREEN = 38
BAR = 24
TITLE_WIDTH = 41
MAX_OPS = 3
LEAST_FINDINGS = 2  # shown even if the summary then needs more than a screen


def text(report: Report, try_command: str = TRY_COMMAND) -> str:
    """To fit a screen, later findings lose their reasons, and then give way to a count of them."""
    total, chosen = len(report.findings), Summary(report)
    trying: list[Block] = [Line(try_command, "To write the fix and measure it", is_code=True)]
    fewer = [(shown, 1) for shown in range(total, min(total, LEAST_FINDINGS) - 1, -1)]
    for shown, with_reasons in [(total, 3), (total, 2), *fewer]:
        drawn = as_text([*_outline(report, chosen, shown, with_reasons, BAR), trying * chosen.can_be_tried])
        if drawn.count("\n") < SCREEN:
            break
    return drawn


def as_markdown(report: Report, gate: str) -> str:
    outline = _outline(report, Summary(report), len(report.findings), len(report.findings), bar=0)
    return markdown.document(f": {markdown.code(report.trace)}", outline, gate, report.warnings)


def _outline(report: Report, chosen: Summary, shown: int, with_reasons: int, bar: int) -> Outline:
    facts = [("Window", chosen.window), ("Run", chosen.run), ("Pace", chosen.speed)]
    facts += [("Note", note) for note in report.verdict.notes]
    verdict: list[Block] = [Line(SIMULATED * report.simulated), Answer(report.verdict.headline, "Verdict:")]
    verdict += [Line(fact, label, len("Verdict: ")) for label, fact in facts if fact]
    closing = _gpu_work if report.verdict.label == "gpu_bound" else _figures
    return [
        verdict,
        _parts(chosen, bar),
        list(_findings(report, chosen, shown, with_reasons)),
        list(closing(report)),
    ]


def _parts(chosen: Summary, bar: int) -> list[Block]:
    width = 6 if any(row.state for row in chosen.rows) else 0
    rows = [
        (
            f"{row.state:<{width}}{brief(printable(row.title), TITLE_WIDTH)}",
            duration(row.ns),
            percent(row.share, 1),
        )
        + ("#" * round(bar * row.share),) * bool(bar)
        for row in chosen.rows
    ]
    return [Table([f"{chosen.heading}, on {chosen.whose_time}"], rows, range(1, 3))] if rows else []


def where_and_fix(finding: Finding, width: int = len("Where: ")) -> Iterator[Line]:
    if finding.where:
        yield Line(brief(finding.where, 180), "Where", width, 3, is_code=True)
    yield Line(finding.fix, "Fix", width, 3)


def _findings(report: Report, chosen: Summary, shown: int, with_reasons: int) -> Iterator[Block]:
    for number, finding in enumerate(report.findings[:shown], 1):
        yield Heading(f"{finding.title}{_gain_in_words(chosen.gain(finding))}", f"{number}.")
        if number <= with_reasons:
            yield Line(finding.summary, indent=3)
        yield from where_and_fix(finding)
        for fix in finding.fixes:
            if fix.command:
                yield Line(f"add {fix.command} to the command", "Edit", 7, 3)
            elif fix.diff and fix.place:
                yield Line(f"{fix.place.file}:{fix.place.line}; the page has the diff", "Edit", 7, 3)
    if more := len(report.findings) - shown:
        yield Line(f"The HTML report has {count(more, 'more finding')}.")
    if report.verdict.will_not_help:
        yield Line(" ".join(report.verdict.will_not_help), "Will not help")


def _gain_in_words(gain: Gain | None) -> str:
    if gain is None:
        return ""
    return f": could save {gain.amount} ({gain.share} of the time)" if gain.share else f": {gain.amount}"


def _figures(report: Report) -> Iterator[Block]:
    device, latency = selection.busiest(report), report.latency
    if device and (extent := device.extent).gaps:
        times = f"{duration(extent.idle_ns)} in all, the longest {duration(extent.longest_gap_ns)}"
        yield Line(f"{extent.gaps:,}; {times}", "Gaps between the GPU's first work and its last")
    if latency:
        usual = f"median {duration(latency.p50_ns)}, 99% within {duration(latency.p99_ns)}"
        behind = percent(latency.behind_work_ns, latency.total_ns)
        yield Line(f"{usual}; {behind} of it behind earlier GPU work", "Launch to execution")
    for each in report.collectives[:2]:
        speed = f", {size(each.bytes)} at {size(each.bytes_per_second or 0)}/s" if each.bytes else ""
        hidden = f"{percent(each.hidden_ns, each.device_ns)} of it behind computing"
        yield Line(f"Collective {brief(each.kind, 30)}: {duration(each.device_ns)}{speed}; {hidden}")
    header = ("Ops with the most CPU overhead in the window", "calls", "own CPU", "GPU work", "GPU idle")
    rows = [
        (
            brief(printable(op.name), 48),
            f"{op.calls:,}",
            *map(duration, (op.self_cpu_ns, op.device_ns, op.idle_ns)),
        )
        for op in report.ops[:MAX_OPS]
    ]
    if rows:
        columns = 5 if device else 3
        yield Table(header[:columns], [row[:columns] for row in rows], range(1, 5))


def _gpu_work(report: Report) -> Iterator[Block]:
    work, steps, width = report.gpu_work, report.window.steps or 1, len("Busy with: ")
    if work is None:
        return

    def shares(times: dict[str, int], names: dict[str, str]) -> str:
        whole = sum(times.values())
        return ", ".join(
            f"{names[key]} {percent(ns, whole)}" for key, ns in times.items() if 100 * ns >= whole
        )

    yield Line(shares(work.classes, WORK_CLASSES), "Busy with")
    if work.phases:
        yield Line(shares(work.phases, PHASES), "By phase", width)
    if work.tflops is not None:
        peak = f", {percent(work.tflops, work.peak_tflops)} of the GPU's peak" if work.peak_tflops else ""
        speed = f"{work.tflops:.3g} TFLOP/s of matrix products and convolutions, over the whole step{peak}"
        yield Line(speed, "Speed", width)
    elif work.why_no_speed and not any(caveat.code == "no_shapes" for caveat in report.caveats):
        yield Line(f"not known. {work.why_no_speed}", "Speed", width)
    rows = [
        (
            brief(each.short_name, 43),
            brief(each.source or each.op or "", 26),
            duration(each.device_ns / steps),
        )
        for each in report.kernels[:MAX_OPS]
    ]
    if rows:
        yield Table(
            ("Top kernels", "launched from", "a step" if report.window.steps else "in all"), rows, range(2, 3)
        )
