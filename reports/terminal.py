"""The summary that `whyidle report` prints: one screen, the answer first."""

from collections.abc import Iterator

from whyidle.analyze.results import Report, selection
from whyidle.analyze.results.parts import PHASES, WORK_CLASSES
from whyidle.analyze.results.summary import TRY_COMMAND, Gain, Summary
from whyidle.analyze.results.wording import brief, count, duration, percent, size
from whyidle.reports.text import printable, wrap

SIMULATED = "SIMULATED trace: no figure here was measured on a GPU."
SCREEN = 38
BAR = 24
TITLE_WIDTH = 44
MAX_OPS = 3
LEAST_FINDINGS = 2  # shown even if the summary then needs more than a screen


def summary(report: Report, try_command: str = TRY_COMMAND) -> str:
    """To fit a screen, later findings lose their reasons, and then give way to a count of them."""
    closing = _gpu_work if report.verdict.label == "gpu_bound" else _figures
    total, chosen = len(report.findings), Summary(report)
    trying = [f"To write the fix and measure it: {printable(try_command)}"] * chosen.can_be_tried
    fewer = [(shown, 1) for shown in range(total, min(total, LEAST_FINDINGS) - 1, -1)]
    for shown, with_reasons in [(total, 3), (total, 2), *fewer]:
        findings = _findings(report, chosen, shown, with_reasons)
        sections = (_verdict(report, chosen), _parts(chosen), findings, closing(report), trying)
        text = "\n\n".join(filter(None, map("\n".join, sections)))
        if text.count("\n") < SCREEN:
            break
    return text


def _verdict(report: Report, chosen: Summary) -> Iterator[str]:
    if report.simulated:
        yield SIMULATED
    yield wrap(report.verdict.headline, "Verdict: ")
    yield wrap(chosen.window, "Window:  ")
    if chosen.run:
        yield wrap(chosen.run, "Run:     ")
    if chosen.speed:
        yield wrap(chosen.speed, "Pace:    ")
    for note in report.verdict.notes:
        yield wrap(note, "Note:    ")


def _parts(chosen: Summary) -> Iterator[str]:
    if not chosen.rows:
        return
    yield wrap(f"{chosen.heading}, on {chosen.whose_time}:")
    titles = [brief(printable(row.title), TITLE_WIDTH - len("...")) for row in chosen.rows]
    width, state_width = max(20, *map(len, titles)), 6 if any(row.state for row in chosen.rows) else 0
    for title, row in zip(titles, chosen.rows, strict=True):
        figures = f"{duration(row.ns):>9} {percent(row.share, 1):>9}"
        bar = "#" * round(BAR * row.share)
        yield f"  {row.state:<{state_width}}{title:<{width}}{figures}  {bar}".rstrip()


def _findings(report: Report, chosen: Summary, shown: int, with_reasons: int) -> Iterator[str]:
    for number, finding in enumerate(report.findings[:shown], 1):
        yield wrap(f"{finding.title}{gain_in_words(chosen.gain(finding))}", f"{number}. ")
        if number <= with_reasons:
            yield wrap(finding.summary, "   ")
        if finding.where:
            yield wrap(brief(finding.where, 180), "   Where: ")
        yield wrap(finding.fix, "   Fix:   ")
        for fix in finding.fixes:
            if fix.command:
                yield wrap(f"add {fix.command} to the command", "   Edit:  ")
            elif fix.diff and fix.place:
                yield wrap(f"{fix.place.file}:{fix.place.line}; the page has the diff", "   Edit:  ")
    if more := len(report.findings) - shown:
        yield f"The HTML report has {count(more, 'more finding')}."
    if report.verdict.will_not_help:
        yield wrap(" ".join(report.verdict.will_not_help), "Will not help: ")


def gain_in_words(gain: Gain | None) -> str:
    if gain is None:
        return ""
    return f": could save {gain.amount} ({gain.share} of the time)" if gain.share else f": {gain.amount}"


def _figures(report: Report) -> Iterator[str]:
    device, latency = selection.busiest(report), report.latency
    if device and (extent := device.extent).gaps:
        yield (
            f"Gaps between the GPU's first work and its last: {extent.gaps:,}; "
            f"{duration(extent.idle_ns)} in all, the longest {duration(extent.longest_gap_ns)}"
        )
    if latency:
        yield (
            f"Launch to execution: median {duration(latency.p50_ns)}, 99% within {duration(latency.p99_ns)}; "
            f"{percent(latency.behind_work_ns, latency.total_ns)} of it behind earlier GPU work"
        )
    for each in report.collectives[:2]:
        speed = f", {size(each.bytes)} at {size(each.bytes_per_second or 0)}/s" if each.bytes else ""
        yield (
            f"Collective {brief(printable(each.kind), 30)}: {duration(each.device_ns)}{speed}; "
            f"{percent(each.hidden_ns, each.device_ns)} of it behind computing"
        )
    columns = ("own CPU", "GPU work", "GPU idle")[: 3 if device else 1]
    if report.ops:
        yield _row("Ops with the most CPU overhead in the window:", "calls", *columns)
    for op in report.ops[:MAX_OPS]:
        times = (op.self_cpu_ns, op.device_ns, op.idle_ns)[: len(columns)]
        yield _row(f"  {brief(printable(op.name), 48)}", f"{op.calls:,}", *map(duration, times))


def _gpu_work(report: Report) -> Iterator[str]:
    work, steps = report.gpu_work, report.window.steps or 1
    if work is None:
        return

    def shares(times: dict[str, int], names: dict[str, str]) -> str:
        whole = sum(times.values())
        return ", ".join(
            f"{names[key]} {percent(ns, whole)}" for key, ns in times.items() if 100 * ns >= whole
        )

    yield wrap(shares(work.classes, WORK_CLASSES), "Busy with: ")
    if work.phases:
        yield wrap(shares(work.phases, PHASES), "By phase:  ")
    if work.tflops is not None:
        peak = f", {percent(work.tflops, work.peak_tflops)} of the GPU's peak" if work.peak_tflops else ""
        yield wrap(
            f"{work.tflops:.3g} TFLOP/s of matrix products and convolutions, over the whole step{peak}",
            "Speed:     ",
        )
    elif work.why_no_speed and not any(caveat.code == "no_shapes" for caveat in report.caveats):
        yield wrap(f"not known. {work.why_no_speed}", "Speed:     ")
    yield f"{'Top kernels:':<50}{'launched from':<30}{'a step' if report.window.steps else 'in all':>10}"
    for kernel in report.kernels[:MAX_OPS]:
        name, source = (printable(text or "") for text in (kernel.short_name, kernel.source or kernel.op))
        yield f"  {brief(name, 43):<48}{brief(source, 26):<30}{duration(kernel.device_ns / steps):>10}"


def _row(name: str, *cells: str) -> str:
    return f"{name:<54}" + "".join(f"{cell:>11}" for cell in cells)
