"""Explains why one run is slower than another."""

from dataclasses import replace

from whyidle.analyze.comparison import (
    basis,
    blame,
    caveats,
    environment,
    headline,
    labels,
    names,
    notes,
    parts,
    per_sample,
)
from whyidle.analyze.comparison.results import Comparison, Judged, Side, TrueTimes
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.results import CALL_TABLES, MAX_ROWS, messages, of_kind
from whyidle.analyze.results.parts import BUSY
from whyidle.analyze.results.wording import duration

__all__ = ["ComparedRun", "Comparison", "between"]

SCHEMA = 1


def between(a: ComparedRun, b: ComparedRun) -> Comparison:
    by_step = bool(a.report.steps and b.report.steps)
    if by_step:
        a, b = (replace(run, units=len(run.report.steps)) for run in (a, b))
    median = parts.by_median(parts.samples(a, by_step), parts.samples(b, by_step))
    judged = basis.choose(a, b, by_step)
    blamed = blame.assign(judged, a, b)
    kernels = names.kernel_changes(a, b)
    settings = environment.profiler_differences(a, b)
    found = caveats.check(a, b, judged, kernels, settings)
    doubt = next(iter(messages(found, "doubt")), None)
    tables = {table: names.host_changes(kind, a, b) for table, kind in CALL_TABLES.items()}
    # An op on the CPU includes its arithmetic, and one on a GPU does not.
    alike = (a.device is None) == (b.device is None)
    calls = tables["ops"] or tables["ranges"] + tables["api_calls"]
    a_name, b_name = labels.of_paths(a.report.trace, b.report.trace)
    result = Comparison(
        schema=SCHEMA,
        unit="step" if by_step else "trace",
        a_ns=median.a_ns,
        b_ns=median.b_ns,
        headline="",
        comparable=doubt is None,
        noise_ns=median.noise_ns,
        within_noise=median.within_noise,
        host_factor=names.common_factor(calls) if alike else None,
        notes=[],
        warnings=of_kind(found, "warning"),
        parts=median.parts,
        environment=environment.machine_differences(a, b, gpu_first=blamed.places[:1] == ["gpu"]) + settings,
        a=_side(a, a_name, judged, sum(part.a_ns for part in median.parts if part.part in BUSY)),
        b=_side(b, b_name, judged, sum(part.b_ns for part in median.parts if part.part in BUSY)),
        kernels=kernels,
        ops=tables["ops"],
        modules=tables["modules"],
        functions=tables["functions"],
        ranges=tables["ranges"],
        api_calls=tables["api_calls"],
        unprofiled=_true_times(judged, a, b),
        judged=judged,
        per_sample=per_sample.judge(judged, a, b),
        # Whatever a trace lacks, it is no slower than itself.
        doubt=doubt if any(part.a_ns != part.b_ns for part in judged.parts) else None,
    )
    result.headline = headline.write(result, blamed, a, b)
    result.caveats = found + notes.collect(result, a, b)
    result.notes = of_kind(result.caveats, "note")
    for table in (*CALL_TABLES, "kernels"):
        del getattr(result, table)[MAX_ROWS:]
    return result


def _true_times(judged: Judged, a: ComparedRun, b: ComparedRun) -> TrueTimes | None:
    if judged.basis != "unprofiled":
        return None
    rough = any(run.report.unprofiled and run.report.unprofiled.rough for run in (a, b))
    return TrueTimes(judged.a_ns, judged.b_ns, bool(judged.within_noise), rough)


def _side(run: ComparedRun, name: str, judged: Judged, busy_ns: int) -> Side:
    report = run.report
    verdict = report.verdict
    if report.unprofiled and judged.basis != "unprofiled":
        step = duration(report.unprofiled.step_ns)
        remark = f"Unlike the times here, that is without the profiler, at {step} a step."
        verdict = replace(verdict, headline=f"{verdict.headline} {remark}")
    return Side(
        trace=report.trace,
        format=report.format,
        simulated=report.simulated,
        device=run.device.name if run.device else None,
        busy_ns=busy_ns,
        window=report.window,
        verdict=verdict,
        steps_ns=[step.duration_ns for step in report.steps],
        name=name,
        first_finding=next((finding for finding in report.findings if finding.saving_ns), None),
    )
