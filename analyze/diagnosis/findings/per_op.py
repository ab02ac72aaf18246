"""The framework's cost for each op is more than the op's work."""

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.phrases import amount, finding, rate, waits
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events import intervals
from whyidle.analyze.host.stacks import Stack
from whyidle.analyze.host.timeline import Timeline
from whyidle.analyze.parts import CAUSE_CODE
from whyidle.analyze.replay.engine import Edit
from whyidle.analyze.results import Finding
from whyidle.analyze.storage.database import Array
from whyidle.analyze.wording import brief, duration, percent

# Its frames show only part of a mode's cost, and the fix is one line.
TORCH_FUNCTION_SHARE = 0.02
# A fused or foreach optimizer needs a handful of ops, whatever the number of parameters.
PER_PARAMETER_OPS = 16

GRAPH_FIXES = {
    "torch": (
        'Launch fewer, larger kernels: try torch.compile(model, mode="reduce-overhead"), which fuses ops and '
        "uses CUDA graphs, or a larger batch."
    ),
    "xla": (
        "Launch fewer, larger kernels: compile the whole step with tf.function(jit_compile=True) or "
        "jax.jit, or use a larger batch."
    ),
    "any": (
        "Launch fewer, larger kernels: capture the step in a CUDA graph and replay it, fuse small kernels "
        "(torch.compile does both from Python), or use a larger batch."
    ),
}


def dispatch(evidence: Evidence) -> Finding | None:
    # Without the GPU's events, a launch that waited for the GPU cannot be told from a slow one.
    if not evidence.matters("dispatch") or evidence.lost_device_events:
        return None
    time = evidence.idle_in("dispatch", "launch_latency")
    source = evidence.facts.get("format", "")
    summary = f"{waits(evidence, evidence.losses['dispatch'])} on the fixed cost of calling each op."
    fix = GRAPH_FIXES["torch" if source == "torch" else "any" if source == "nsys" else "xla"]
    basis = "If one CUDA graph a step replaced the per-op work."
    sizes = evidence.kernel_sizes
    if not evidence.has_device:
        fix = (
            "Call fewer, larger ops: use a larger batch, replace Python loops with tensor ops, or compile "
            "the model."
        )
        basis = "At most: on a CPU this time includes the small ops' own arithmetic."
    elif sizes["launches"]:
        start = evidence.window.start_ns
        _, cause, length = evidence.host_time(start, start + evidence.window.duration_ns)
        each = length[cause == CAUSE_CODE["dispatch"]].sum() / sizes["launches"]
        summary += (
            f" One thread makes {rate(evidence, sizes['launches'], 'launch', 'launches')} at "
            f"{duration(each)} of host time each, and the median kernel runs for "
            f"{duration(sizes['median_ns'])}."
        )
    if top := time.top(lambda label: label.kind == "op", outermost=True):
        summary += f" Costliest ops: {time.listed(top)}."
    return finding(
        evidence, "dispatch", "Many small ops", summary, fix, time, evidence.gain("dispatch"), basis
    )


def too_small_for_gpu(evidence: Evidence) -> Finding | None:
    sizes = evidence.kernel_sizes
    if (
        sizes["launch_ns"] is None
        or sizes["launches"] < sizes["kernels"] / 2
        or sizes["mean_ns"] >= sizes["launch_ns"]
    ):
        return None
    if evidence.share(evidence.losses["dispatch"] + evidence.losses["sync"]) < 0.5:
        return None
    compute = evidence.parts.get("compute", 0)
    return finding(
        evidence,
        "too_small_for_gpu",
        "Work too small for a GPU",
        f"The average kernel runs for {duration(sizes['mean_ns'])}, less than the "
        f"{duration(sizes['launch_ns'])} that the call to launch it takes. The GPU computes for only "
        f"{amount(evidence, compute)}. This is another way to win the time lost to many small ops, not a "
        "further gain.",
        "Give each op far more data, with a much larger batch, or try the CPU, where an op needs no launch.",
        evidence.idle_in("dispatch", "launch_latency", "sync"),
        evidence.gain("dispatch"),
        "The per-op cost, which a much larger batch spreads thin.",
    )


def per_parameter_optimizer(evidence: Evidence) -> Finding | None:
    stacks, spans = evidence.stacks, evidence.spans
    if not evidence.worthwhile(evidence.losses["dispatch"]) or not spans.has("optimizer"):
        return None
    updates = evidence.db.columns("diagnosis/findings/per_op.optimizer_updates")

    def in_update(times: Array) -> Array:
        return (
            times
            < np.append(updates["end_ns"], -intervals.NEVER)[
                np.searchsorted(updates["start_ns"], times, "right") - 1
            ]
        )

    inside = stacks.within(lambda stack: stack.label.role == "optimizer")
    outermost_op = inside & stacks.mask(
        lambda s: s.label.kind == "op" and s.parent is not None and s.parent.op < 0
    )
    ops = np.flatnonzero(outermost_op[spans.stack])
    ops = ops[in_update(spans.start[ops])]
    # An update changes tensors in place; torch's grouped forms take many tensors in one call.
    in_place = stacks.mask(
        lambda s: s.label.name.endswith("_") and not s.label.name.startswith(("aten::_f", "aten::detach"))
    )
    grouped = stacks.mask(lambda s: s.label.name.startswith(("aten::_foreach", "aten::_fused")))
    single = int(in_place[spans.stack[ops]].sum())
    if grouped[spans.stack[ops]].any() or single < PER_PARAMETER_OPS * max(len(updates["end_ns"]), 1):
        return None

    def without_update(timeline: Timeline) -> Array:
        stays: Array = ~inside[timeline.stack] | (timeline.cause != CAUSE_CODE["dispatch"])
        stays[~stays] = ~in_update(timeline.times[:-1][~stays])
        return stays

    saving = evidence.saving(Edit(segments=without_update))
    if not evidence.worthwhile(saving):
        return None
    return finding(
        evidence,
        "per_parameter_optimizer",
        "The optimizer updates one parameter at a time",
        f"Each optimizer step calls {len(ops) / len(updates['end_ns']):,.0f} small ops, where a grouped "
        "optimizer needs a handful.",
        "Create the optimizer with fused=True or foreach=True (torch 1.12 or later).",
        TimeByStack.of(
            stacks, intervals.totals(spans.stack[ops], spans.end[ops] - spans.start[ops], len(stacks.all))
        ),
        saving,
        "If the update cost the host nothing. This is part of the time under “Many small ops”.",
    )


def torch_function_mode(evidence: Evidence) -> Finding | None:
    stacks = evidence.stacks
    frames = [stack for stack in stacks.all if stack.label.role == "torch_function"]
    if not frames:
        return None

    def is_detour(stack: Stack) -> bool:
        return stack.label.role == "torch_function" or "torch/utils/_device.py" in stack.label.name.replace(
            "\\", "/"
        )

    detour = stacks.mask(is_detour)
    # The call is parsed once before the detour and once more within it.
    detour[[frame.parent.id for frame in frames if frame.parent and frame.parent.label.role == "builtin"]] = (
        True
    )
    saving = evidence.saving(Edit(segments=lambda timeline: ~detour[timeline.stack]))
    if evidence.share(saving) < TORCH_FUNCTION_SHARE:
        return None
    [(calls,)] = evidence.db.ask("diagnosis/evidence.calls_with_role", roles=["torch_function"]).fetchall()
    time = TimeByStack.of(stacks, evidence.idle.sum(axis=0) * detour)
    top = time.top(lambda label: label.role == "torch_function")
    name = top[0][0] if top else frames[0].label.name
    fix = "Leave the TorchFunctionMode, or unwrap the tensor subclass, before the hot loop."
    if "_device.py" in name:
        fix = (
            "This is torch.set_default_device or `with torch.device(...)`, perhaps in a library. Call "
            "torch.set_default_device(None) once the model is built, and pass device= where tensors are made."
        )
    return finding(
        evidence,
        "torch_function_mode",
        "Every torch call takes a detour through Python",
        f"{rate(evidence, calls, 'call')} go through {brief(name)}, which adds "
        f"{percent(saving, evidence.window.duration_ns)} to the time.",
        fix,
        time,
        saving,
        "If the detour's own time went away. Recording Python stacks overstates it.",
    )
