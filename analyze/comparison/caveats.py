"""Reasons to trust a comparison less."""

import re
from collections.abc import Iterator

from whyidle.analyze.comparison import likeness, per_sample
from whyidle.analyze.comparison.results import Judged, KernelChange, Setting
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.results import DAMAGE, Caveat, Pairs, caveats_of
from whyidle.analyze.results.wording import percent, size

# Less may be a few scalars; a batch is more.
LEAST_UPLOAD_BYTES = 64 * 1024


def check(
    a: ComparedRun, b: ComparedRun, judged: Judged, kernels: list[KernelChange], settings: list[Setting]
) -> list[Caveat]:
    """The warnings, and then each reason why the two times may not be comparable at all."""
    alike = likeness.measure(a, b, kernels)
    doubts = [("not_comparable", why) for why in _doubts(a, b, judged, alike)]
    warnings = _warnings(a, b, judged.basis != "window", alike, settings)
    return caveats_of("warning", warnings) + caveats_of("doubt", doubts)


def _warnings(
    a: ComparedRun, b: ComparedRun, by_step: bool, alike: likeness.Likeness, settings: list[Setting]
) -> Pairs:
    sides = {"A": a, "B": b}
    if not by_step:
        lacking = " or ".join(name for name, run in sides.items() if not run.report.steps)
        message = (
            f"No steps were found in {lacking}, so whole recordings are compared, and a longer one looks "
            "slower. If a range or function is one step, name it with --step."
        )
        yield "no_steps", message
    if difference := _other_work(a, b, alike, by_step):
        yield "workloads_differ", difference
    if per_sample.may_differ_unseen(a, b):
        message = (
            "The two runs' tensors have different shapes, and the batch size of one is not known, so a step "
            "may be a different amount of work. Give the size with `whyidle.capture.step(samples)`."
        )
        yield "shapes_differ", message
    if settings:
        listed = "; ".join(
            f"{s.key.removeprefix('profiler.')} is {s.a} in A and {s.b} in B" for s in settings
        )
        message = f"The profilers were set differently ({listed}). That alone changes the CPU time of an op."
        yield "profiler_settings_differ", message
    for name, run in sides.items():
        for warning in run.report.warnings:
            if warning.code != "profiler_overhead":  # a note gives both sides' figures
                yield warning.code, f"{name}: {with_own_option(warning.message, name)}"


def with_own_option(text: str, letter: str) -> str:
    """A sentence of one side's report, naming the option that `compare` has in place of --step-time."""
    return re.sub(r"--step-time(?![\w-])", f"--step-time-{letter.lower()}", text)


def _doubts(a: ComparedRun, b: ComparedRun, judged: Judged, alike: likeness.Likeness) -> Iterator[str]:
    for name, run in (("A", a), ("B", b)):
        yield from (f"{name} {DAMAGE[each.code]}" for each in run.report.warnings if each.code in DAMAGE)
    if not alike.related:
        if alike.multiple or alike.same_calls:
            yield "the two runs do different amounts of work"
        elif alike.shared is None:
            yield "the traces do not show whether the two runs do the same work"
        else:
            yield "the two runs seem to be different workloads"
    if lossy := likeness.kernels_vanished(a, b):
        yield f"{lossy} seems to have lost events (it runs the same ops with far fewer kernels)"
    if name_of_busy := _slowed_by_others(a, b, judged, alike):
        yield f"other processes kept {name_of_busy}'s machine busy, which may be all of the difference"
    # A CPU does not outrun a GPU at its own arithmetic. More likely the profiler did not see the GPU.
    computing = next((part.a_ns + part.b_ns for part in judged.parts if part.part == "compute"), 0)
    for name, run, ns in (("A", a, judged.a_ns), ("B", b, judged.b_ns)):
        if run.device is None and ns < computing and judged.basis != "unprofiled":
            yield f"{name} shows no work on a GPU, and its kernels seem to be missing from the trace"


def _slowed_by_others(a: ComparedRun, b: ComparedRun, judged: Judged, alike: likeness.Likeness) -> str | None:
    """Name the slower side if it does the same work as the other, and had to wait for its cores."""
    name, slow, fast = ("B", b, a) if judged.b_ns > judged.a_ns else ("A", a, b)
    if judged.within_noise or not alike.same_calls or per_sample.sizes(a, b):
        return None
    is_busy = any(warning.code == "busy_machine" for warning in slow.report.warnings)
    # No load adds a part that the other side lacks, or lengthens a sleep by much.
    change = abs(judged.b_ns - judged.a_ns)
    its_own = sum(abs(part.b_ns - part.a_ns) for part in judged.parts if not (part.a_ns and part.b_ns))
    return name if is_busy and 2 * (its_own + slow.asleep_ns - fast.asleep_ns) < change else None


def _other_work(a: ComparedRun, b: ComparedRun, alike: likeness.Likeness, by_step: bool) -> str | None:
    unit = "step" if by_step else "recording"
    if alike.same_calls:
        return _other_sizes(a, b, alike, unit)
    if alike.shared is None:
        message = "The traces record no ops or kernels that would show whether they do the same work."
    elif alike.multiple and not alike.related:
        longer, shorter = "BA" if alike.multiple > 1 else "AB"
        times = max(alike.multiple, 1 / alike.multiple)
        often = f"{times:,.0f}" if times >= 10 else f"{times:.2g}"
        message = f"A {unit} of {longer} makes the same calls as one of {shorter}, {often} times as often."
    else:
        message = f"The two {unit}s have {percent(alike.shared, 1)} of their ops or kernels in common."
    if alike.related:
        return f"{message} They still look like one program, so check that B does all the work that A does."
    guessed = [n for n, run in (("A", a), ("B", b)) if by_step and run.report.window.source == "repetition"]
    if guessed:
        message += f" The steps of {' and '.join(guessed)} were found as a repeat; choose them with --step."
    return message


def _other_sizes(a: ComparedRun, b: ComparedRun, alike: likeness.Likeness, unit: str) -> str | None:
    if not alike.related:
        return (
            f"The calls are the same, but one run's GPU work takes {alike.gpu_factor:,.0f} times as long. "
            "Are the model and the batch the same size?"
        )
    if per_sample.have_other_tensors(a, b) and not per_sample.may_differ_unseen(a, b):
        return "The same calls work on tensors of other sizes. Are the model and the batch the same?"
    old, new = (run.uploaded_bytes / run.units for run in (a, b))
    if LEAST_UPLOAD_BYTES <= min(old, new) < likeness.SAME_WORK * max(old, new) and not per_sample.sizes(
        a, b
    ):
        return f"A copies {size(old)} to the GPU in a {unit} and B {size(new)}. Is the batch size the same?"
    return None
