"""The notes that back a comparison's headline. Their times are of the step that it is about."""

import re
from collections.abc import Sequence

from whyidle.analyze.comparison import basis
from whyidle.analyze.comparison.results import Change, Comparison
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import Caveat, Pairs, caveats_of
from whyidle.analyze.results.parts import BUSY
from whyidle.analyze.results.wording import brief, count, duration, listing, percent

# Changes smaller than these shares of a step get no note: a function on one side only, and any other.
ONE_SIDED_SHARE = 0.02
NOTABLE_SHARE = 0.05
# Two GPUs of one model do not differ this much on the same work.
SAME_GPU_FACTOR = 1.5
# How a program gives each of these settings a value. Neither value of theirs is always the better one.
SETTERS = {
    "torch.num_threads": "torch.set_num_threads({})",
    "torch.num_interop_threads": "torch.set_num_interop_threads({})",
    "torch.cudnn.benchmark": "torch.backends.cudnn.benchmark = {}",
    "tensorflow.intra_op_threads": "tf.config.threading.set_intra_op_parallelism_threads({})",
    "tensorflow.inter_op_threads": "tf.config.threading.set_inter_op_parallelism_threads({})",
}


def collect(c: Comparison, a: ComparedRun, b: ComparedRun) -> list[Caveat]:
    found = [_hidden_work(a, b), _pauses(c, a, b), _function_mode(c), _settings(c)]
    # Between unlike steps all times differ, and nothing follows from that. The notes above hold all the same.
    if not (c.doubt or c.per_sample):
        found += [_one_sided(c, a, b), _faster_values(c), _slower_cpu(c), _calls(c), _gpu_use(c)]
    if not c.doubt:
        found += [_certainty(c)]
    return caveats_of("note", *found, _profiler_cost(c, a, b), _devices(c, a, b))


def _hidden_work(a: ComparedRun, b: ComparedRun) -> Pairs:
    """Work that one side does too, though its trace has no name for it."""
    if a.replays_graph != b.replays_graph:
        name = "A" if a.replays_graph else "B"
        message = (
            f"{name} replays a CUDA graph, which sends many kernels to the GPU in one call. Ops inside the "
            f"graph, such as those of a backward pass, still run on the GPU, but {name}'s trace lists no "
            "calls of them."
        )
        yield "cuda_graph", message
    elif a.is_compiled != b.is_compiled:
        name = "A" if a.is_compiled else "B"
        message = (
            f"{name} runs compiled code, so many of its ops are merged and its trace does not list them."
        )
        yield "compiled", message
    if name_without := basis.unmarked_loading(a, b):
        message = (
            f"{name_without} does not mark its data loading, so any time that it spends there looks like "
            "other CPU code. The two are therefore counted together in both runs."
        )
        yield "loading_not_marked", message


def _certainty(c: Comparison) -> Pairs:
    if c.judged.noise_ns is None and c.judged.a_ns != c.judged.b_ns:
        has = (
            f"A has {count(len(c.a.steps_ns), 'step')} and B has {len(c.b.steps_ns):,}"
            if c.unit == "step"
            else "Each run was measured once"
        )
        message = f"{has}, which is too few to tell a difference from noise. Record five steps or more."
        yield "few_steps", message


def _profiler_cost(c: Comparison, a: ComparedRun, b: ComparedRun) -> Pairs:
    known = {name: step for name, run in (("A", a), ("B", b)) if (step := run.report.unprofiled)}
    if c.unprofiled:
        message = "These times leave out the profiler, because it slows some programs far more than others."
        if c.unprofiled.rough:
            message += " They are rough, as a profiler had run before one side's steps were timed."
        yield "profiler_overhead", message
    elif len(known) == 1:
        [(name, step)], other = known.items(), "B" if "A" in known else "A"
        message = (
            f"These times include the profiler's cost in both runs, as only {name}'s true step is known "
            f"({duration(step.step_ns)}). It counts in {name}'s own verdict alone. To compare the two "
            f"without the profiler, give `--step-time-{other.lower()}` too."
        )
        yield "profiler_overhead", message
    elif c.a_ns != c.b_ns and any(
        w.code == "profiler_overhead" for run in (a, b) for w in run.report.warnings
    ):
        message = (
            "These times include the profiler's cost, which may differ between the two. Give both true step "
            "times with `--step-time-a` and `--step-time-b`."
        )
        yield "profiler_overhead", message


def _pauses(c: Comparison, a: ComparedRun, b: ComparedRun) -> Pairs:
    """Where a pause is that makes one side slower, as it may not be that side's first finding."""
    for part in c.judged.parts:
        if part.within_noise or not _matters(c, part.b_ns - part.a_ns) or part.where != "pauses":
            continue
        name, run = ("B", b) if part.b_ns > part.a_ns else ("A", a)
        rows = (row for row in run.report.breakdown if row.phase == part.part and row.finding is not None)
        for row in sorted(rows, key=lambda row: -row.ns)[:1]:
            finding = run.report.findings[row.finding or 0]
            title, place = finding.title[0].lower() + finding.title[1:], brief(finding.where, 160)
            yield "pause", f"{name} loses time to {title} ({place}). {finding.fix}"


def _modes(c: Comparison) -> list[Change]:
    return [row for row in c.functions if row.only and row.name.endswith(": __torch_function__")]


def _function_mode(c: Comparison) -> Pairs:
    for side in "ab":
        if mode := next((row for row in _modes(c) if row.only == side), None):
            source = (
                "torch.set_default_device sends every torch call through it, so pass device= instead."
                if "torch/utils/_device.py" in mode.name
                else "A torch function mode or a tensor subclass sends torch calls through it."
            )
            yield "torch_function_mode", f"Only {side.upper()} runs {_priced(c, mode)}. {source}"


def _settings(c: Comparison) -> Pairs:
    """What to change, for each setting that slows only one side."""
    for setting in c.environment:
        if not (remedy := fixes.for_setting(setting.key)) or (
            setting.key == "torch.default_device" and _modes(c)
        ):
            continue
        slow_value, words = remedy
        values = {"A": setting.a, "B": setting.b}
        slow = [
            name for name, value in values.items() if re.fullmatch(slow_value, value or "", re.IGNORECASE)
        ]
        if len(slow) == 1 and None not in values.values():
            yield "setting", f"Only {slow[0]} {words}"


def _faster_values(c: Comparison) -> Pairs:
    """Offer the faster run's value of each setting that the user can choose."""
    (_, _, fast), (_, _, slow) = _faster_first(c)
    is_clear = _matters(c, c.judged.b_ns - c.judged.a_ns) and not c.judged.within_noise
    for setting in c.environment if is_clear else []:
        good, bad = (setting.a, setting.b) if fast == "A" else (setting.b, setting.a)
        variable = setting.key.removeprefix("env.")
        if (
            good is None
            or bad is None
            or not re.fullmatch(r"[\w:,.]+", good)
            or fixes.for_setting(setting.key)
        ):
            continue
        if setting.key in SETTERS:
            way = f"`{SETTERS[setting.key].format(good)}`"
        elif setting.key.startswith("env.") and re.fullmatch(r"\w+(THREADS|_CONF|LOADING)", variable):
            way = f"unsetting `{variable}`" if good == "none" else f"`{variable}={good}`"
        else:
            continue
        yield (
            "setting",
            f"{setting.key} is {good} in {fast}, the faster run, and {bad} in {slow}. Try {way} there.",
        )


def _one_sided(c: Comparison, a: ComparedRun, b: ComparedRun) -> Pairs:
    modes = _modes(c)
    for side, total, run, other in (("a", c.a_ns, a, b), ("b", c.b_ns, b, a)):
        name = side.upper()
        # A graph or a compiler hides names, and two profilers record different ones.
        if other.replays_graph > run.replays_graph or other.is_compiled > run.is_compiled:
            continue
        own = [row for row in (*c.functions, *c.ops) if row.only == side and row not in modes]
        own.sort(key=lambda row: -row.a_ns - row.b_ns)
        large = [row for row in own[:3] if row.a_ns + row.b_ns >= ONE_SIDED_SHARE * total]
        if large and c.a.format == c.b.format:
            yield "one_side_only", f"Only {name} runs {listing([_priced(c, row) for row in large])}."


def _slower_cpu(c: Comparison) -> Pairs:
    in_calls = sum(row.b_ns - row.a_ns for row in c.ops or c.ranges + c.api_calls)
    if not (factor := c.host_factor) or not _matters(c, in_calls):
        return
    slow, fast = "BA" if factor > 1 else "AB"
    unlike = any(setting.key.startswith("profiler.") for setting in c.environment)
    causes = "a slower or busier CPU" + (", or the profiler's settings" if unlike else "")
    if c.a.device is None:
        causes += ", or larger inputs"
    message = (
        f"The CPU takes about {max(factor, 1 / factor):.2f} times as long for nearly every op in {slow} as "
        f"in {fast}. That points to {causes}."
    )
    yield "slower_cpu", message


def _calls(c: Comparison) -> Pairs:
    if not c.judged.fits_names or c.judged.within_noise or (c.a.device is None) != (c.b.device is None):
        return
    tables: dict[str, Sequence[Change]] = {"CPU time in ops": c.ops}
    if c.judged.gpu_work_changed:
        tables["GPU time in kernels and copies"] = c.kernels
    for title, rows in tables.items():
        more, slower = sum(r.more_calls_ns for r in rows), sum(r.slower_calls_ns for r in rows)
        if _matters(c, change := more + slower):
            top = max(rows, key=lambda row: (row.b_ns - row.a_ns) * change)
            message = (
                f"B spends {duration(abs(change))} {'more' if change > 0 else 'less'} {title}{_each(c)}, "
                f"mainly because {_why(more, slower)}. The largest change is in {brief(top.name, 70)}."
            )
            yield "calls", message


def _gpu_use(c: Comparison) -> Pairs:
    judged = c.judged
    if not _matters(c, judged.b_ns - judged.a_ns) or judged.within_noise or not (c.a.device and c.b.device):
        return
    (fast_ns, fast_busy, fast), (slow_ns, slow_busy, slow) = _faster_first(c)
    if judged.gpu_work_changed and c.a.device == c.b.device and slow_busy >= SAME_GPU_FACTOR * fast_busy > 0:
        message = (
            f"The same model of GPU is busy {slow_busy / fast_busy:.1f} times as long in {slow}. Check that "
            "both runs use the same batch size and precision, and that nothing shares or slows that GPU."
        )
        yield "same_gpu_slower", message
    if fast_busy / max(fast_ns, 1) < slow_busy / slow_ns - NOTABLE_SHARE:
        message = (
            f"{fast} is the better run, though its GPU is busy {percent(fast_busy, fast_ns)} of the time "
            f"against {percent(slow_busy, slow_ns)}. Time is what counts, not GPU use."
        )
        yield "faster_with_less_use", message
    if judged.gpu_work_changed and slow_busy < (1 - NOTABLE_SHARE) * fast_busy:
        message = (
            f"{slow}'s GPU does its work in {duration(slow_busy)} against {duration(fast_busy)}, but then "
            "waits for longer than it saved."
        )
        yield "faster_gpu_waits", message


def _devices(c: Comparison, a: ComparedRun, b: ComparedRun) -> Pairs:
    if (a.device is None) != (b.device is None) and not c.doubt:
        without = "A" if a.device is None else "B"
        message = f"{without} has no GPU activity, so its parts are the CPU's time, arithmetic included."
        (_, _, fast), (slow_ns, busy_ns, slow) = _faster_first(c)
        if fast == without and not c.judged.within_noise and 2 * busy_ns < slow_ns:
            message += (
                f" {slow}'s GPU works for only {duration(busy_ns)} of its {duration(slow_ns)}, so getting "
                "the work to it costs more than it saves."
            )
        yield "one_side_without_gpu", message
    for name, run in (("A", a), ("B", b)):
        if len(devices := run.report.devices) > 1:
            shares = listing(
                [f"{percent(d.busy_ns, d.busy_ns + d.idle_ns)} on GPU {d.device}" for d in devices]
            )
            message = f"{name} is compared by its busiest GPU. The time spent busy is {shares}."
            yield "several_devices", message


def _faster_first(c: Comparison) -> list[tuple[int, int, str]]:
    """Each side's time, the part of it that its GPU is busy, and its letter."""
    busy = [part for part in c.judged.parts if part.part in BUSY]
    a_busy, b_busy = sum(part.a_ns for part in busy), sum(part.b_ns for part in busy)
    return sorted([(c.judged.a_ns, a_busy, "A"), (c.judged.b_ns, b_busy, "B")])


def _why(more: int, slower: int) -> str:
    if abs(more) > abs(slower):
        return f"it makes {'more' if more > 0 else 'fewer'} calls"
    return f"each call is {'slower' if slower > 0 else 'quicker'}"


def _matters(c: Comparison, ns: int) -> bool:
    return ns != 0 and abs(ns) >= NOTABLE_SHARE * min(c.judged.a_ns, c.judged.b_ns)


def _each(c: Comparison) -> str:
    return " in each step" if c.unit == "step" else ""


def _priced(c: Comparison, row: Change) -> str:
    calls = row.a_calls + row.b_calls
    costs = [count(calls, "call")] if calls >= 1 else []
    if c.judged.fits_names:
        costs.append(duration(row.a_ns + row.b_ns))
    return brief(row.name, 70) + (f" ({' and '.join(costs)}{_each(c)})" if costs else "")
