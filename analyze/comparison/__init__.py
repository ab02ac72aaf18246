"""Explains why one run is slower than another."""

from dataclasses import replace

from whyidle.analyze.comparison import caveats, environment, names, parts, story, unprofiled
from whyidle.analyze.comparison.results import Comparison, Side
from whyidle.analyze.comparison.run import Run
from whyidle.analyze.parts import BUSY
from whyidle.analyze.results import MAX_ROWS

__all__ = ["Comparison", "Run", "between"]

SCHEMA = 1
HOST_TABLES = {
    "ops": "op",
    "modules": "module",
    "functions": "function",
    "ranges": "range",
    "api_calls": "api",
}


def between(a: Run, b: Run) -> Comparison:
    by_step = bool(a.report.steps and b.report.steps)
    if by_step:
        a, b = (replace(run, units=len(run.report.steps)) for run in (a, b))
    a_samples, b_samples = parts.samples(a, by_step), parts.samples(b, by_step)
    split = parts.split(a_samples, b_samples)
    a_ns, b_ns = sum(part.a_ns for part in split), sum(part.b_ns for part in split)
    noise = parts.noise(parts.totals(a_samples), parts.totals(b_samples))
    settings = environment.profiler_differences(a, b)
    doubt, warnings = caveats.check(a, b, by_step, settings)
    tables = {table: names.host_changes(kind, a, b) for table, kind in HOST_TABLES.items()}
    # An op on the CPU includes its arithmetic, and one on a GPU does not.
    alike = (a.device is None) == (b.device is None)
    calls = tables["ops"] or tables["ranges"] + tables["api_calls"]
    result = Comparison(
        schema=SCHEMA,
        unit="step" if by_step else "trace",
        a_ns=a_ns,
        b_ns=b_ns,
        headline="",
        comparable=doubt is None,
        noise_ns=noise,
        within_noise=None if noise is None else abs(b_ns - a_ns) <= noise,
        host_factor=names.common_factor(calls) if alike else None,
        notes=[],
        warnings=warnings,
        parts=split,
        environment=[],
        a=_side(a, sum(part.a_ns for part in split if part.part in BUSY)),
        b=_side(b, sum(part.b_ns for part in split if part.part in BUSY)),
        kernels=names.kernel_changes(a, b),
        ops=tables["ops"],
        modules=tables["modules"],
        functions=tables["functions"],
        ranges=tables["ranges"],
        api_calls=tables["api_calls"],
    )
    judged = unprofiled.restate(result, a, b) or result
    result.unprofiled = judged.unprofiled
    places = parts.places(judged.parts, a, b)
    result.environment = environment.machine_differences(a, b, gpu_first=places[:1] != ["host"]) + settings
    result.headline = story.headline(judged, places, doubt)
    result.notes = story.notes(result, a, b)
    for table in (*HOST_TABLES, "kernels"):
        del getattr(result, table)[MAX_ROWS:]
    return result


def _side(run: Run, busy_ns: int) -> Side:
    report = run.report
    return Side(
        trace=report.trace,
        format=report.format,
        simulated=report.simulated,
        device=run.device.name if run.device else None,
        busy_ns=busy_ns,
        window=report.window,
        verdict=report.verdict,
        steps_ns=[step.duration_ns for step in report.steps],
    )
