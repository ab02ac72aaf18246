"""A step has far more ops than its work needs: one for each parameter, or for each tiny batch."""

from functools import partial

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault
from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import brief

# A fused or foreach optimizer needs a handful of ops, whatever the number of parameters.
PER_PARAMETER_OPS = 16
# From the second batch on, a gradient is added to the one that is there.
# With two batches, that is half of all.
ADDED_SHARE = 0.45
# Each of torch's optimizers has the quickest of these forms that it offers. Others have neither.
FUSED = ("Adam", "AdamW", "SGD")
FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")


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
    stays = ~inside[timeline.stack] | ~evidence.segments_of("dispatch")
    stays[~stays] = ~in_update(timeline.times[:-1][~stays])
    edit = Edit(segments=stays)
    time = evidence.by_stack(spans.stack[ops], spans.end[ops] - spans.start[ops])
    [(name, _), *_] = time.top(lambda label: label.role == "optimizer") or [("", 0)]
    optimizer = name.removeprefix("Optimizer.step#").removesuffix(".step")
    return KnownFault(
        "per_parameter_optimizer",
        "The optimizer updates one parameter at a time",
        f"Each optimizer step calls {len(ops) / len(updates['end_ns']):,.0f} small ops, where a grouped "
        "optimizer needs a handful.",
        [_grouped_form(optimizer, evidence)],
        time,
        edit,
        "If the update cost the CPU nothing.",
        "dispatch",
        "the optimizer launches its ops for one parameter at a time",
        words={"optimizer": brief(optimizer, 40) or "this optimizer"},
    )


def _grouped_form(optimizer: str, evidence: Evidence) -> str:
    if optimizer == "AdamW" and "hf_trainer" in evidence.audiences:
        return "fused_adamw_in_trainer"
    has_sparse_gradients = evidence.stacks.named("aten::_?embedding(_bag)?_sparse_backward").any()
    if optimizer in FUSED and not has_sparse_gradients:
        return "fused_optimizer"
    if optimizer == "Adafactor":  # Transformers has one too, and a trace names only the class
        return "namesake_optimizer"
    return "grouped_optimizer" if optimizer in FUSED + FOREACH else "own_optimizer"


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
    repeated = evidence.segments_of("dispatch") & ~stacks.under(is_optimizer)[evidence.foreground.stack]
    edit = Edit(segments=np.where(repeated, np.float32(1 / passes), np.float32(1)))
    return KnownFault(
        "tiny_accumulated_batches",
        "Gradients are accumulated over tiny batches",
        f"Each optimizer step runs the model {passes} times, on batches so small that the CPU takes longer "
        "to launch the ops than the GPU takes to run them.",
        ["larger_micro_batch"],
        evidence.idle_in("dispatch", "launch_latency"),
        edit,
        f"If the {passes} batches were one, which took the GPU as long as they do together.",
        "dispatch",
        f"each step launches the model {passes} times, on tiny batches",
        words={"passes": str(passes)},
    )
