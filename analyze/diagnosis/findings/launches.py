"""The CPU takes longer to launch each op than the GPU takes to run it. The evidence chooses the one fix."""

from typing import NamedTuple

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, and_more, rate, waits
from whyidle.analyze.diagnosis.names import is_library_frame
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import duration
from whyidle.analyze.storage.arrays import Array

# What one core does in a nanosecond, and the share of an op's cost that goes with its launch. See
# docs/accuracy.md.
CPU_FLOPS, CPU_ELEMENTS, LAUNCH_SHARE = 20, 1, 0.7
# The CPU is offered only if its own arithmetic is this small a part of the step, as that estimate is rough.
MOST_CPU_SHARE = 0.1
# With no shapes to go by, a model is tiny when a whole step's kernels take no longer than this.
TINY_STEP_NS = 300_000
# These leave out their reads while a graph is being captured.
SPARE_GRAPHS = ("transformers/masking_utils.py", "transformers/modeling_attn_mask_utils.py")


class Cure(NamedTuple):
    fixes: list[str]
    change: Edit | str = "dispatch"
    basis: str = "If one CUDA graph a step replaced the per-op work."
    why: str = ""  # what rules out a quicker one
    time: TimeByStack | None = None  # if it is about only a part of the ops


def many_small_ops(evidence: Evidence) -> Candidate | None:
    # Without the GPU's events, a launch that waited for the GPU cannot be told from a slow one.
    if evidence.lost_device_events:
        return None
    if on_cpu := _too_small_for_gpu(evidence):
        return on_cpu
    if not evidence.matters("dispatch"):
        return None
    time, sizes = evidence.idle_in("dispatch", "launch_latency"), evidence.kernel_sizes
    summary = f"{waits(evidence, evidence.parts.get('dispatch', 0))} on the fixed cost of calling each op."
    summary += and_more(evidence, evidence.parts.get("launch_latency", 0), "launch delay")
    if sizes["launches"]:
        each = evidence.host_ns(evidence.segments_of("dispatch")) / sizes["launches"]
        summary += (
            f" One thread makes {rate(evidence, sizes['launches'], 'launch', 'launches')} at "
            f"{duration(each)} of CPU time each, and the median kernel runs for "
            f"{duration(sizes['median_ns'])}."
        )
    if top := time.top(lambda label: label.kind == "op", outermost=True):
        summary += f" Costliest ops: {time.listed(top)}."
    fixes, change, basis, why, own_time = _cure(evidence)
    time = own_time or time
    found = Candidate("dispatch", "Many small ops", f"{summary} {why}".strip(), fixes, time, change, basis)
    found.aim, found.known = Aim.GENERAL, ["fixed_shapes"] * (evidence.shapes_vary is False)
    return found


def _cure(evidence: Evidence) -> Cure:
    audiences, steps = set(evidence.audiences), evidence.window.steps or 1
    if not evidence.has_device:
        basis = "At most: on a CPU this time includes the small ops' own arithmetic."
        return Cure(["compile_step" if audiences & {"jax", "tensorflow"} else "fewer_ops"], basis=basis)
    if "generate" in audiences and "vllm" not in audiences:
        return Cure(["static_cache"])
    if "torch" not in audiences or audiences & {"vllm", "graphed"}:
        return Cure(["cuda_graphs", "compile_step"])
    if evidence.shapes_vary:
        why = "The tensors' shapes change from step to step, so no CUDA graph could be replayed."
        basis = "If each op worked on twice as many samples."
        return Cure(["larger_batch"], Edit(host={"dispatch": 0.5}), basis, why)
    accumulates = evidence.backward_passes > 1.5 * steps
    stacks = evidence.stacks
    is_spread = stacks.named("DistributedDataParallel|FSDP|FullySharded").any()  # the helper is for one GPU
    if ("compiled" in audiences or is_spread) and not accumulates:
        return Cure(["cuda_graphs"])
    in_model = stacks.under(stacks.of("module", "backward"))
    if reads := evidence.calls(_reads(evidence) & stacks.under(stacks.of("module"))):
        why = f"The model itself waits for the GPU {rate(evidence, reads, 'time')}, which no graph can hold."
        return Cure(["model_without_reads"], why=why)
    obstacle = _against_whole_step(evidence, accumulates)
    if obstacle is None or "derivative_in_loss" in audiences:
        return Cure(["step_graph"])
    if not stacks.of("module").any():  # the trace does not show where the model ends
        in_model = ~stacks.under(stacks.of("optimizer"))
    goes = in_model[evidence.foreground.stack] & evidence.segments_of("dispatch")
    basis = "If CUDA graphs replaced the model's own per-op work."
    time = evidence.time_of(goes) if goes.any() else None
    return Cure(["replay_model"], Edit(segments=~goes, graphs=True), basis, obstacle, time)


def _reads(evidence: Evidence) -> Array:
    stacks = evidence.stacks
    spared = stacks.labelled(lambda label: any(is_library_frame(label, file) for file in SPARE_GRAPHS))
    return stacks.of("sync", "event_sync") & ~stacks.under(spared | stacks.of("input"))


def _against_whole_step(evidence: Evidence, accumulates: bool) -> str | None:
    """Why only the model can be a graph. The text is empty if there is nothing more to a step."""
    if "inference" in evidence.audiences:
        return ""
    if {"hf_trainer", "lightning"} & set(evidence.audiences):
        return "A trainer runs the loop, so only the model can be replayed."
    if accumulates:
        return "Gradients are accumulated, so only the model can be replayed."
    scales = evidence.stacks.labelled(lambda label: is_library_frame(label, "grad_scaler.py")).any()
    if scales or evidence.db.one("diagnosis/findings/launches.reads_between_calls"):
        return "The step needs results from the GPU to go on, so only the model can be replayed."
    return None


def _too_small_for_gpu(evidence: Evidence) -> Candidate | None:
    sizes, losses, steps = evidence.kernel_sizes, evidence.losses, evidence.window.steps or 1
    is_launched_singly = sizes["launch_ns"] and sizes["launches"] >= sizes["kernels"] / 2
    # A program that launches kernels of its own has no CPU form to move to.
    if not (evidence.framework and is_launched_singly) or sizes["mean_ns"] >= sizes["launch_ns"]:
        return None
    if evidence.share(losses["dispatch"] + losses["sync"]) < 0.5:
        return None
    computing, arithmetic = evidence.parts.get("compute", 0), _on_one_core(evidence)
    if arithmetic is None and computing > TINY_STEP_NS * steps:
        return None
    if arithmetic is not None and evidence.share(arithmetic) > MOST_CPU_SHARE:
        return None
    for_gpu = losses["dispatch"] + losses["sync"] + losses["transfer"] + computing
    return Candidate(
        "too_small_for_gpu",
        "Work too small for a GPU",
        f"The average kernel runs for {duration(sizes['mean_ns'])}, less than the "
        f"{duration(sizes['launch_ns'])} that the call to launch it takes. The GPU computes for only "
        f"{amount(evidence, computing)}.",
        ["use_cpu"],
        evidence.idle_in("dispatch", "launch_latency", "sync"),
        Edit(host={"dispatch": 0, "sync": 0}),
        f"If each op cost {1 - LAUNCH_SHARE:.0%} as much on the CPU, and one core did the arithmetic.",
        part="dispatch",
        because="the work is too small for a GPU: each kernel is shorter than its launch",
        saving_ns=round(LAUNCH_SHARE * for_gpu - (arithmetic or 0)),
    )


def _on_one_core(evidence: Evidence) -> float | None:
    """How long a CPU would take over the window's arithmetic, if the trace has the ops' shapes."""
    speeds = evidence.device_work.speeds
    if not (speeds and speeds.has_shapes):
        return None
    flops = sum(1000 * row.tflops * row.device_ns for row in speeds.rows)
    return float(flops / CPU_FLOPS + evidence.db.one("diagnosis/findings/launches.elements") / CPU_ELEMENTS)


def as_one_move(found: list[Candidate]) -> list[Candidate]:
    """A program moves to the CPU with all its phases, so their gains are one finding's."""
    moves = [each for each in found if each.id == "too_small_for_gpu"]
    for later in moves[1:]:
        moves[0].saving_ns += round(later.share * moves[0].evidence.loop_ns)
    return [each for each in found if each not in moves[1:]]
