"""Reasons to trust a comparison less."""

from collections import Counter

from whyidle.analyze.comparison.results import Setting
from whyidle.analyze.comparison.run import Run
from whyidle.analyze.results import Notice
from whyidle.analyze.wording import percent, size

# One program shares about 90% of its calls between two vendors or framework versions.
SAME_WORK = 0.8
# Less may be a few scalars; a batch is more.
LEAST_UPLOAD_BYTES = 64 * 1024
# With these, a side's time is not what its program took.
DAMAGE = ("truncated", "device_events_missing")


def check(a: Run, b: Run, by_step: bool, settings: list[Setting]) -> tuple[str | None, list[Notice]]:
    """Why the two times may not be comparable at all, if so, and the warnings."""
    sides = {"A": a, "B": b}
    doubt, warnings = None, []
    unit = "step" if by_step else "window"
    if not by_step:
        lacking = " or ".join(name for name, run in sides.items() if not run.report.steps)
        message = (
            f"No steps were found in {lacking}, so whole windows are compared, and a longer recording looks "
            "slower. If a range or function is one step, name it with --step."
        )
        warnings.append(Notice("no_steps", message))
    shared, multiple = _shared_work(a, b)
    guessed = [name for name, run in sides.items() if by_step and run.report.window.source == "repetition"]
    if shared is None or shared < SAME_WORK:
        if multiple:
            longer, shorter = "BA" if multiple > 1 else "AB"
            times = max(multiple, 1 / multiple)
            message = (
                f"A {unit} of {longer} makes the same calls as one of {shorter}, {times:.2g} times as often."
            )
        elif shared is None:
            message = "The traces record no ops or kernels that would show whether they do the same work."
        else:
            message = (
                f"The {unit}s have {percent(shared, 1)} of their ops or kernels in common. That is expected "
                "after compiling or using CUDA graphs; otherwise these are different workloads."
            )
        if guessed:
            message += (
                f" The steps of {' and '.join(guessed)} were found as a repeat; choose them with --step."
            )
        if multiple or guessed or not by_step:
            doubt = f"the two {unit}s may not be the same amount of work"
        warnings.append(Notice("workloads_differ", message))
    elif a.device and b.device:
        old, new = (run.uploaded_bytes / run.units for run in (a, b))
        if min(old, new) >= LEAST_UPLOAD_BYTES and min(old, new) < SAME_WORK * max(old, new):
            message = (
                f"A copies {size(old)} to the GPU in a {unit} and B {size(new)}. Is the batch size the same?"
            )
            warnings.append(Notice("workloads_differ", message))
    if settings:
        listed = "; ".join(
            f"{s.key.removeprefix('profiler.')} is {s.a} in A and {s.b} in B" for s in settings
        )
        message = f"The profilers were set differently ({listed}). That alone changes the host's cost per op."
        warnings.append(Notice("profiler_settings_differ", message))
    for name, run in sides.items():
        for warning in run.report.warnings:
            if warning.code in DAMAGE:
                doubt = doubt or f"{name} has lost events"
            if warning.code != "profiler_overhead":  # a note gives both sides' figures
                warnings.append(Notice(warning.code, f"{name}: {warning.message}"))
    return doubt, warnings


def _shared_work(a: Run, b: Run) -> tuple[float | None, float | None]:
    """The share of calls in common, by ops or by kernels, whichever agree better.

    Also B's calls over A's, if B makes the same calls in the same proportions.
    """
    shares, multiples = [], []
    for old, new in zip(_calls(a), _calls(b), strict=True):
        if old and new:
            shares.append(_overlap(old, new, a.units / b.units))
            scale = old.total() / new.total()
            if _overlap(old, new, scale) >= SAME_WORK:
                multiples.append(a.units / b.units / scale)
    clear = (multiple for multiple in multiples if not SAME_WORK < multiple < 1 / SAME_WORK)
    return max(shares, default=None), next(clear, None)


def _calls(run: Run) -> list[Counter[str]]:
    kernels: Counter[str] = Counter()
    for row in run.launched:
        kernels[row.name] += row.calls
    ops = run.host["op"] or ({} if kernels else run.host["range"] | run.host["function"])
    return [Counter({name: cost.calls for name, cost in ops.items()}), kernels]


def _overlap(old: Counter[str], new: Counter[str], scale: float) -> float:
    pairs = [(old[name], new[name] * scale) for name in sorted(old | new)]
    return sum(map(min, pairs)) / sum(map(max, pairs))
