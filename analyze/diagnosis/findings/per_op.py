"""The framework's cost for each op is more than the op's work."""

from functools import partial

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, and_more, rate, waits
from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.results.wording import brief, duration

# A model is tiny when a whole step's kernels take no longer than this: about what a CPU needs for a few dozen
# small ops. A deeper model of small kernels does better with a CUDA graph.
TINY_STEP_NS = 300_000
# A fused or foreach optimizer needs a handful of ops, whatever the number of parameters.
PER_PARAMETER_OPS = 16
# From the second batch on, a gradient is added to the one that is there.
# With two batches, that is half of all.
ADDED_SHARE = 0.45
# Each of torch's optimizers has the quickest of these forms that it offers. Others have neither.
FUSED = ("Adam", "AdamW", "SGD")
FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")


def dispatch(evidence: Evidence) -> Candidate | None:
    # Without the GPU's events, a launch that waited for the GPU cannot be told from a slow one.
    if not evidence.matters("dispatch") or evidence.lost_device_events:
        return None
    time = evidence.idle_in("dispatch", "launch_latency")
    summary = f"{waits(evidence, evidence.parts.get('dispatch', 0))} on the fixed cost of calling each op."
    summary += and_more(evidence, evidence.parts.get("launch_latency", 0), "launch delay")
    fixes = ["cuda_graphs", "compile_step", "larger_batch"]
    basis = "If one CUDA graph a step replaced the per-op work."
    sizes = evidence.kernel_sizes
    if not evidence.has_device:
        fixes = ["compile_step", "fewer_ops", "larger_batch"]
        basis = "At most: on a CPU this time includes the small ops' own arithmetic."
    elif sizes["launches"]:
        each = evidence.host_ns(evidence.foreground.cause == CAUSE_CODE["dispatch"]) / sizes["launches"]
        summary += (
            f" One thread makes {rate(evidence, sizes['launches'], 'launch', 'launches')} at "
            f"{duration(each)} of CPU time each, and the median kernel runs for "
            f"{duration(sizes['median_ns'])}."
        )
    if top := time.top(lambda label: label.kind == "op", outermost=True):
        summary += f" Costliest ops: {time.listed(top)}."
    return Candidate("dispatch", "Many small ops", summary, fixes, time, "dispatch", basis, Aim.GENERAL)


def too_small_for_gpu(evidence: Evidence) -> Candidate | None:
    sizes = evidence.kernel_sizes
    if (
        sizes["launch_ns"] is None
        or sizes["launches"] < sizes["kernels"] / 2
        or sizes["mean_ns"] >= sizes["launch_ns"]
    ):
        return None
    if evidence.share(evidence.losses["dispatch"] + evidence.losses["sync"]) < 0.5:
        return None
    if evidence.parts.get("compute", 0) > TINY_STEP_NS * (evidence.window.steps or 1):
        return None
    return Candidate(
        "too_small_for_gpu",
        "Work too small for a GPU",
        f"The average kernel runs for {duration(sizes['mean_ns'])}, less than the "
        f"{duration(sizes['launch_ns'])} that the call to launch it takes. The GPU computes for only "
        f"{amount(evidence, evidence.parts.get('compute', 0))}.",
        ["use_cpu", "far_larger_batch"],
        evidence.idle_in("dispatch", "launch_latency", "sync"),
        "dispatch",
        "The per-op cost, which a far larger batch spreads thin. The CPU keeps a part of it, so it gains "
        "less.",
        part="dispatch",
        because="the work is too small for a GPU: each kernel is shorter than its launch",
        is_alternative=True,
    )


def per_parameter_optimizer(evidence: Evidence) -> Candidate | None:
    stacks, spans, timeline = evidence.stacks, evidence.spans, evidence.foreground
    if not evidence.worthwhile(evidence.losses["dispatch"]) or not spans.has("optimizer"):
        return None
    updates = evidence.db.columns("diagnosis/findings/per_op.optimizer_updates")
    in_update = partial(intervals.lie_within, starts=updates["start_ns"], ends=updates["end_ns"])
    inside = stacks.under(stacks.of("optimizer"))
    outermost_op = stacks.of("op") & (stacks.of_caller(stacks.op) < 0)
    ops = np.flatnonzero((inside & outermost_op)[spans.stack])
    ops = ops[in_update(spans.start[ops])]
    # An update changes tensors in place; torch's grouped forms take many tensors in one call.
    in_place, grouped = stacks.named("(?!aten::_f|aten::detach).*_$"), stacks.named("aten::_(foreach|fused)")
    single = in_place[spans.stack[ops]].sum()
    if grouped[spans.stack[ops]].any() or single < PER_PARAMETER_OPS * max(len(updates["end_ns"]), 1):
        return None
    stays = ~inside[timeline.stack] | (timeline.cause != CAUSE_CODE["dispatch"])
    stays[~stays] = ~in_update(timeline.times[:-1][~stays])
    edit = Edit(segments=stays)
    time = evidence.by_stack(spans.stack[ops], spans.end[ops] - spans.start[ops])
    [(name, _), *_] = time.top(lambda label: label.role == "optimizer") or [("", 0)]
    optimizer = name.removeprefix("Optimizer.step#").removesuffix(".step")
    return Candidate(
        "per_parameter_optimizer",
        "The optimizer updates one parameter at a time",
        f"Each optimizer step calls {len(ops) / len(updates['end_ns']):,.0f} small ops, where a grouped "
        "optimizer needs a handful.",
        [_grouped_form(optimizer, evidence)],
        time,
        edit,
        "If the update cost the CPU nothing.",
        Aim.KNOWN_FAULT,
        "dispatch",
        "the optimizer launches its ops for one parameter at a time",
        words={"optimizer": brief(optimizer, 40) or "this optimizer"},
    )


def _grouped_form(optimizer: str, evidence: Evidence) -> str:
    if optimizer == "AdamW" and "hf_trainer" in evidence.audiences:
        return "fused_adamw_in_trainer"
    if optimizer in FUSED:
        return "fused_optimizer"
    if optimizer == "Adafactor":  # Transformers has one too, and a trace names only the class
        return "namesake_optimizer"
    return "grouped_optimizer" if optimizer in FOREACH else "own_optimizer"


def tiny_accumulated_batches(evidence: Evidence) -> Candidate | None:
    stacks = evidence.stacks
    is_optimizer = stacks.of("optimizer")
    stores = stacks.named("torch::autograd::AccumulateGrad$")
    adds = stacks.named("aten::add_$") & stacks.of_caller(stores)
    updates, adding = evidence.calls(is_optimizer), evidence.calls(adds)
    if not (evidence.has_device and updates and adding >= ADDED_SHARE * evidence.calls(stores) > 0):
        return None
    passes = evidence.backward_passes // updates
    if passes < 2:
        return None
    timeline = evidence.foreground
    repeated = (timeline.cause == CAUSE_CODE["dispatch"]) & ~stacks.under(is_optimizer)[timeline.stack]
    edit = Edit(segments=np.where(repeated, np.float32(1 / passes), np.float32(1)))
    return Candidate(
        "tiny_accumulated_batches",
        "Gradients are accumulated over tiny batches",
        f"Each optimizer step runs the model {passes} times, on batches so small that the CPU takes longer "
        "to launch the ops than the GPU takes to run them.",
        ["larger_micro_batch"],
        evidence.idle_in("dispatch", "launch_latency"),
        edit,
        f"If the {passes} batches were one, which took the GPU as long as they do together.",
        Aim.KNOWN_FAULT,
        "dispatch",
        f"each step launches the model {passes} times, on tiny batches",
    )
