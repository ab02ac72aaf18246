"""The host runs other code while the device has no work."""

import re
from collections.abc import Iterator

import numpy as np

from whyidle.analyze.diagnosis.evidence import WORTHWHILE_SHARE, Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, KnownFault, amount, rate, waits
from whyidle.analyze.diagnosis.names import is_library_frame, is_named_function
from whyidle.analyze.diagnosis.places import WHOLE_SHARE, TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import MODEL_ROLES
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.parts import STEPS, WAITING
from whyidle.analyze.results.wording import brief, percent
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run import activities

# With no GPU work to wait for it, code that takes this share of the time is the program itself.
WHOLE_PROGRAM_SHARE = 0.98
WAITS_FOR_GPU = re.compile(r"\.(item|cpu|cuda|to|tolist|numpy|synchronize|block_until_ready)\(")


def host_code(evidence: Evidence) -> Iterator[Candidate]:
    """The fix is to change the code at one place, so each place is a finding, with its own gain."""
    if not evidence.matters("host_code"):
        return
    whole = working = evidence.idle_in("host_code")
    idle = evidence.idle["host_code"]
    if idle[without_work := _in_event_loop(evidence)].any():
        working = evidence.spread(idle * ~without_work)
    # With no GPU, the model's arithmetic is among the other code, and no other place may stand for it.
    in_model = 0 if evidence.has_device else working.share(lambda label: label.role in MODEL_ROLES)
    for time in working.by_place(1 if WORTHWHILE_SHARE < in_model < 1 - WHOLE_SHARE else WHOLE_SHARE):
        lost = evidence.losses["host_code"] * time.total // max(whole.total, 1)
        found = (
            at_place(evidence, time, lost) if time is whole else _part(evidence, time, lost, in_words(time))
        )
        is_all_there_is = not (evidence.has_device or evidence.run) and evidence.kind is STEPS
        if is_all_there_is and evidence.share(lost) >= WHOLE_PROGRAM_SHARE:
            found.summary += " That is all that this trace shows, so it cannot say what a fix would gain."
            found.change = None
        yield found


def at_place(evidence: Evidence, time: TimeByStack, ns: int) -> Candidate:
    what, fixes = doing(evidence, time)
    return Candidate(
        "host_code",
        "Other code on the CPU",
        f"{waits(evidence, ns)} {'while the CPU is ' * evidence.has_device}{what}.",
        fixes,
        time,
        "host_code",
        "If that code took no time, or ran alongside.",
        aim=Aim.CAUSE if time.common_path else Aim.GENERAL,
        because=f"the CPU is {what}" if what.startswith("waiting for") else "",
    )


def _part(evidence: Evidence, time: TimeByStack, ns: int, title: str) -> Candidate:
    """A finding about only a part of the other code."""
    found = at_place(evidence, time, ns)
    found.title, found.change, found.own_time = title, _without(evidence, time), {"host_code": ns}
    return found


def waiting_for_work(
    evidence: Evidence, ns: int, how: str, where: TimeByStack | str, in_steps: bool = False
) -> Candidate:
    summary = f"For {evidence.percent(ns)} of the time {how}. That wait is not slowness."
    found = Candidate(WAITING.finding, WAITING.title, summary, ["more_requests"], where)
    if in_steps:
        found.part, found.own_time = "host_code", {"host_code": ns}
        found.because = "the program waits for work, which is not slowness"
    return found


def idle_event_loop(evidence: Evidence) -> Candidate | None:
    ns = evidence.idle_under(_in_event_loop(evidence))["host_code"]
    if not evidence.worthwhile(ns):
        return None
    if evidence.spans.has("optimizer"):  # a program that trains is no server, so it awaits its own data
        time = evidence.spread(evidence.idle["host_code"] * _in_event_loop(evidence))
        return _part(evidence, time, ns, "Waiting in the event loop")
    how = "an asyncio event loop has nothing to run, and waits for requests or for other processes"
    found = waiting_for_work(evidence, ns, how, "the event loop", in_steps=True)
    found.because = "its event loop waits for work, which is not slowness"
    if not evidence.has_device:
        found.summary += " In a server, the GPU's work is often in the trace of another process."
    return found


def _in_event_loop(evidence: Evidence) -> Array:
    """asyncio's own loop waits in a selector. One that is written in C, as uvloop is, has no frame."""
    stacks = evidence.stacks

    def frames(file: str, function: str) -> Array:
        return stacks.labelled(lambda label: is_library_frame(label, file, function))

    selects = frames("selectors.py", "select") | frames("asyncio/windows_events.py", "select")
    in_selector = stacks.under(selects & stacks.of_caller(frames("asyncio/base_events.py", "_run_once")))
    return np.asarray(in_selector | frames("asyncio/runners.py", "run") | frames("uvloop/__init__.py", "run"))


def _without(evidence: Evidence, time: TimeByStack) -> Edit:
    """The edit that takes out that part of the other code. Two lines with one stack share its time."""
    idle, timeline = evidence.idle["host_code"], evidence.foreground
    left = np.ones(len(idle), np.float32)
    for path in time.paths:
        if path.stack:
            left[path.stack.id] = 1 - path.ns / idle[path.stack.id]
    return Edit(segments=np.where(evidence.segments_of("host_code"), left[timeline.stack], np.float32(1)))


def in_words(time: TimeByStack) -> str:
    line = f"line {time.line.line}" if time.line else ""
    if time.function and is_named_function(time.function):
        return f"Code in {brief(time.function.function or '', 60)}(){line and ', ' + line}"
    return f"Code at {line or 'the top level'}" if line or time.function else "The rest of the other code"


def doing(evidence: Evidence, time: TimeByStack) -> tuple[str, list[str]]:
    """What the thread was doing, and the fixes for that."""
    innermost = TimeByStack([path._replace(calls=path.calls[-1:]) for path in time.paths])

    def mostly(role: str = "", kind: str = "") -> str | None:
        """The costliest call of this role or kind, if such calls are most of the time."""

        def test(label: Label) -> bool:
            return label.role == role or label.kind == kind

        return brief(innermost.top(test)[0][0]) if innermost.mostly(test) else None

    if name := mostly("sleep"):
        return f"sleeping in {name}", ["no_sleep"]
    if name := mostly("io"):
        return f"reading or writing in {name}", ["background_io"]
    wait, op = mostly("wait"), mostly(kind="op")
    if evidence.has_only_samples and innermost.mostly(activities.blocks):
        wait = brief(innermost.top(activities.blocks)[0][0])
    if innermost.mostly(lambda label: label.function in ("try_to_block", "block_until_ready")):
        return "waiting for JAX's runtime, whose threads launch nothing meanwhile", ["record_after_warm_up"]
    if wait:
        return f"waiting in {wait} for another thread or process", ["faster_producer"]
    is_model = time.mostly(lambda label: label.role in MODEL_ROLES)
    if op and _launches(evidence, time):
        return f"inside {op}, before it launches its work", ["steady_shapes"]
    if op and not op.startswith("aten::") and (evidence.may_have_gpu or not is_model):
        return f"inside {op}, launching nothing", ["check_op_device"]
    if op:
        fixes = (
            ["tensors_to_gpu"]
            if evidence.may_have_gpu
            else ["smaller_model"] * is_model or ["less_arithmetic"]
        )
        return f"running tensor ops on the CPU, mostly {op}", fixes + ["run_elsewhere"] * (not is_model)
    # Where samples stand in for a trace, neither ops nor built-in functions have frames.
    text = (time.line and time.line.text) or ""
    if "sleep(" in text:
        return "sleeping", ["no_sleep"]
    if not evidence.stacks.has_ops and innermost.mostly(lambda label: label.role == "framework"):
        return "in the framework's own code", ["record_ops"]
    if evidence.has_only_samples and evidence.may_have_gpu and WAITS_FOR_GPU.search(text):
        return "at a line that waits for the GPU's queued work", ["record_ops"]
    if time.mostly(lambda label: label.kind == "python"):
        top = time.top(lambda label: label.kind == "python" and label.role != "builtin")
        return f"running Python code that is not tensor work: {time.listed(top[:2])}", [
            "cheaper_code",
            "run_elsewhere",
        ]
    if samples := evidence.db.ask("diagnosis/findings/host_code.samples").fetchall():
        functions = ", ".join(f"{brief(name)} ({percent(share, 1)})" for name, share in samples)
        return f"computing; CPU samples show {functions}", ["cheaper_code", "run_elsewhere"]
    return "in code that calls no op, which this trace does not record", ["record_stacks"]


def _launches(evidence: Evidence, time: TimeByStack) -> bool:
    """Whether that time is mostly in ops that give the GPU work, and so have their tensors there."""
    launches = evidence.activities["stack_id"][evidence.activities["computes"]]
    launching = evidence.stacks.reaching(np.isin(np.arange(len(evidence.stacks.all)), launches))
    return 2 * sum(path.ns for path in time.paths if path.stack and launching[path.stack.id]) > time.total


def garbage_collection(evidence: Evidence) -> Candidate | None:
    collects = evidence.stacks.named("<built-in function collect>$")
    if not collects.any():
        return None
    inside = evidence.stacks.under(collects)
    edit = Edit(segments=~inside[evidence.foreground.stack])
    return KnownFault(
        "garbage_collection",
        "gc.collect() in the loop",
        f"The program calls gc.collect() {rate(evidence, evidence.calls(collects), 'time')}. Each call goes "
        f"through every Python object, which takes {amount(evidence, evidence.host_by_stack[inside].sum())}.",
        ["no_gc_collect", "cheaper_collections"],
        evidence.host_time_in(inside),
        edit,
        "If those calls were gone.",
        "host_code",
        "the loop calls gc.collect()",
    )
