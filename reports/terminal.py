"""The summary that `whyidle report` prints: one screen, the answer first."""

from collections.abc import Iterator

from whyidle.analyze import selection
from whyidle.analyze.parts import BUSY, PARTS, PHASES, WORK_CLASSES, in_order
from whyidle.analyze.results import Finding, Report
from whyidle.analyze.wording import brief, count, duration, percent, size
from whyidle.reports.text import printable, wrap
from whyidle.reports.vocabulary import RUN_PARTS

SCREEN = 38
BAR = 32
MAX_PARTS = 5
MAX_OPS = 3
LEAST_FINDINGS = 2  # shown even if the summary then needs more than a screen


def summary(report: Report) -> str:
    """To fit a screen, later findings lose their reasons, and then give way to a count of them."""
    closing = _gpu_work if report.verdict.label == "gpu_bound" else _figures
    total = len(report.findings)
    fewer = [(shown, 1) for shown in range(total, min(total, LEAST_FINDINGS) - 1, -1)]
    for shown, with_reasons in [(total, 3), (total, 2), *fewer]:
        findings = _findings(report, shown, with_reasons)
        sections = (_verdict(report), _parts(report), findings, closing(report))
        text = "\n\n".join(filter(None, map("\n".join, sections)))
        if text.count("\n") < SCREEN:
            break
    return text


def _verdict(report: Report) -> Iterator[str]:
    window, verdict = report.window, report.verdict
    if report.simulated:
        yield "SIMULATED trace: no figure here was measured on a GPU."
    yield wrap(verdict.headline, "Verdict: ")
    step = (
        f"; the median recorded step takes {duration(window.step_ns or 0)}" if (window.steps or 0) > 1 else ""
    )
    yield wrap(f"{duration(window.duration_ns)}, {window.description}{step}.", "Window:  ")
    if run := report.run:
        times = selection.run_parts(run)
        split = ", ".join(
            f"{RUN_PARTS.get(part, part)} {percent(ns, run.duration_ns)}"
            for part, ns in times.items()
            if 200 * ns >= run.duration_ns
        )
        yield wrap(
            f"{duration(run.duration_ns)} and {count(run.steps, 'step')}{' so far' * (not run.complete)}: "
            f"{split}. The window is {percent(window.duration_ns, run.duration_ns)} of it.",
            "Run:     ",
        )
    for note in verdict.notes:
        yield wrap(note, "Note:    ")


def _parts(report: Report) -> Iterator[str]:
    window, device = report.window, selection.busiest(report)
    parts = in_order(selection.program_parts(report))
    whole = sum(ns for _, ns in parts)
    if not parts:
        return
    whose = f"GPU {device.device}" if device else "the main thread"
    if device and device.name != "GPU":
        whose += f" ({brief(device.name, 40)})"
    without = " without the profiler" if report.unprofiled else ""
    yield wrap(
        f"Where {'an average step' if (window.steps or 0) > 1 else 'the time'} goes{without}, on {whose}:"
    )
    # Parts too small to matter share a line, so that the lines still add up.
    largest = sorted((ns for _, ns in parts), reverse=True)[:MAX_PARTS]
    rest = [(part, ns) for part, ns in parts if ns < max(largest[-1], whole / 200)]
    rest = rest if len(rest) > 1 else []
    rows = [
        ("" if not device else "busy" if part in BUSY else "idle", PARTS[part].title, ns)
        for part, ns in parts
        if (part, ns) not in rest
    ]
    if rest:
        rows.append(("", f"{len(rest)} smaller parts", sum(ns for _, ns in rest)))
    for state, title, ns in rows:
        figures = f"{duration(ns / (window.steps or 1)):>9} {percent(ns, whole):>9}"
        bar = "#" * round(BAR * ns / whole)
        yield f"  {state + '  ' if state else ' ' * 6 * bool(device)}{title:<20}{figures}  {bar}".rstrip()


def _findings(report: Report, shown: int, with_reasons: int) -> Iterator[str]:
    for number, finding in enumerate(report.findings[:shown], 1):
        yield wrap(f"{finding.title}{_gain(finding, report)}", f"{number}. ")
        if number <= with_reasons:
            yield wrap(finding.summary, "   ")
        if finding.where:
            yield wrap(brief(finding.where, 180), "   Where: ")
        yield wrap(finding.fix, "   Fix:   ")
    if more := len(report.findings) - shown:
        yield f"The HTML report has {count(more, 'more finding')}."
    if report.verdict.will_not_help:
        yield wrap(" ".join(report.verdict.will_not_help), "Will not help: ")


def _gain(finding: Finding, report: Report) -> str:
    if not finding.saving_ns:
        return ""
    if selection.is_truncated(report):
        return ": the gain is not known, because the file is incomplete"
    step = finding.saving_per_step_ns
    amount = duration(finding.saving_ns) if step is None else f"{duration(step)} a step"
    return (
        f": could save {amount} ({percent(finding.share, 1)} of "
        f"{selection.measured_against(report, finding)})"
    )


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
    yield f"{'Top kernels:':<50}{'launched from':<30}{'a step' if report.window.steps else 'in all':>10}"
    for kernel in report.kernels[:MAX_OPS]:
        name, source = (printable(text or "") for text in (kernel.short_name, kernel.source or kernel.op))
        yield f"  {brief(name, 43):<48}{brief(source, 26):<30}{duration(kernel.device_ns / steps):>10}"


def _row(name: str, *cells: str) -> str:
    return f"{name:<54}" + "".join(f"{cell:>11}" for cell in cells)
