"""A setting that was left on slows every op."""

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, rate
from whyidle.analyze.diagnosis.names import is_library_frame
from whyidle.analyze.diagnosis.where import Where
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.pins import detours
from whyidle.analyze.results import Place
from whyidle.analyze.results.wording import brief

# Its frames show only part of a mode's cost, and the fix is one line.
TORCH_FUNCTION_SHARE = 0.02
# Anomaly detection tests each gradient, so at least this share of the backward ops is followed by a test.
TESTED_SHARE = 0.3
DEFAULT_DEVICE_FILE = "torch/utils/_device.py"


def launch_blocking(evidence: Evidence) -> Candidate | None:
    blocks = evidence.graph.waits["is_launch"]
    if not blocks.any():
        return None
    # What follows the kernel within such a call is the sync's, but the launch itself stays.
    launches = np.zeros(len(evidence.stacks.all), bool)
    launches[evidence.graph.waits["stack_id"][blocks]] = True
    edit = Edit(
        skip=("is_launch",), segments=np.where(launches, 0.5, 1).astype(np.float32)[evidence.foreground.stack]
    )
    is_set = evidence.facts.get("machine.env.CUDA_LAUNCH_BLOCKING") == "1"
    on_amd = any(label.name.startswith("hip") for label in evidence.spans.labels if label.kind == "api")
    variable = "AMD_SERIALIZE_KERNEL or HIP_LAUNCH_BLOCKING" if on_amd else "CUDA_LAUNCH_BLOCKING"
    return KnownFault(
        "launch_blocking",
        "Every launch waits for its kernel",
        f"{rate(evidence, blocks.sum(), 'launch', 'launches')} return only once their kernel has ended, so "
        f"the CPU and the GPU take turns. {'The capture shows' if is_set else 'That is what comes of'} "
        f"{variable}=1, a setting for debugging.",
        ["no_launch_blocking"],
        f"the environment variable {variable}",
        edit,
        "If launches returned at once.",
        "sync",
        f"{variable} makes the CPU wait for every kernel",
        words={"variable": variable},
    )


def _where_turned_on(evidence: Evidence) -> Where:
    for entry in evidence.origins.of("anomaly_detection"):
        for file, line in entry.made[-1:]:
            return Where(f"{brief(file, 60)}, line {line}, which turns it on", Place(file=file, line=line))
    return Where("the call that turns anomaly detection on")


def anomaly_detection(evidence: Evidence) -> Candidate | None:
    stacks = evidence.stacks
    engine = stacks.named("autograd::engine::evaluate_function")
    # The engine tests a gradient itself, outside the backward op that made it.
    in_engine = stacks.of_caller(engine)
    tests = in_engine & stacks.named("aten::(isnan|_is_any_true|any|item)$")
    reads = evidence.calls(tests & stacks.named("aten::item$"))
    if evidence.facts.get("machine.torch.anomaly_detection") != "True" and not (
        reads and reads >= TESTED_SHARE * evidence.calls(engine)
    ):
        return None
    # It also stores the Python stack of each forward op.
    tracebacks = stacks.labelled(lambda label: is_library_frame(label, "traceback.py", "format_stack"))
    edit = Edit.without_stacks(evidence.graph, stacks.under(tests | tracebacks))
    return KnownFault(
        "anomaly_detection",
        "Anomaly detection is on",
        "Autograd's anomaly detection stores a Python stack for every op, and makes the CPU wait for the GPU "
        f"{rate(evidence, reads, 'time')} to test gradients for NaN. It is meant for debugging.",
        ["no_anomaly_detection"],
        _where_turned_on(evidence),
        edit,
        "If those tests and stacks were gone."
        + " With no Python frames, only the tests count." * (not tracebacks.any()),
        "sync",
        "autograd's anomaly detection is on",
    )


def torch_function_mode(evidence: Evidence) -> Candidate | None:
    stacks = evidence.stacks
    frames = stacks.of("torch_function")
    if not frames.any():
        return None
    detour = detours(stacks) | stacks.labelled(lambda label: is_library_frame(label, DEFAULT_DEVICE_FILE))
    edit = Edit(segments=~detour[evidence.foreground.stack])
    if evidence.share(saving := evidence.saving(edit)) < TORCH_FUNCTION_SHARE:
        return None
    mode = stacks.all[np.argmax(evidence.calls_by_stack * frames + frames)].label
    return KnownFault(
        "torch_function_mode",
        "Every torch call takes a detour through Python",
        f"{rate(evidence, evidence.calls(frames), 'call')} go through {brief(mode.name)}, which takes "
        f"{evidence.percent(saving)} of the time.",
        ["no_default_device" if is_library_frame(mode, DEFAULT_DEVICE_FILE) else "no_function_mode"],
        evidence.host_time_in(detour),
        edit,
        "If the detour's own time went away.",
        "dispatch",
        saving_ns=saving,
    )
