"""The host runs other code, or allocates memory, while the device has no work."""

from collections.abc import Iterator

import numpy as np

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, rate, waits
from whyidle.analyze.diagnosis.names import is_named_function
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.parts import CAUSE_CODE
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Fix
from whyidle.analyze.wording import brief, percent

CHEAPER_CODE = [
    Fix(
        "cheaper_code",
        "Make this code cheaper: work on whole arrays, on the GPU if you can, and cache results",
    ),
    Fix("run_elsewhere", "Run it ahead of time, or in other processes while the GPU works"),
]


def host_code(evidence: Evidence) -> Iterator[Candidate]:
    """The fix is to change the code at one place, so each place is a finding, with its own gain."""
    if not evidence.matters("host_code"):
        return
    whole = evidence.idle_in("host_code")
    for time in whole.by_place():
        lost = evidence.losses["host_code"]
        edit, saving, own_time, title = Edit.without("host_code"), evidence.gain("host_code"), {}, ""
        if time is not whole:
            lost = lost * time.total // whole.total
            edit, own_time, title = _without(evidence, time), {"host_code": lost}, _in_words(time)
            saving = evidence.saving(edit)
        if evidence.worthwhile(saving):
            what, fixes = doing(evidence, time)
            yield Candidate(
                "host_code",
                title or "Other code on the CPU",
                f"{waits(evidence, lost)} {'while the CPU is ' * evidence.has_device}{what}.",
                fixes,
                time,
                saving,
                "If that code took no time, or ran alongside.",
                edit,
                Aim.CAUSE if time.common_path else Aim.GENERAL,
                because=f"the CPU is {what}" if what.startswith("waiting for") else "",
                own_time=own_time,
            )


def _without(evidence: Evidence, time: TimeByStack) -> Edit:
    """As if that part of the other code took no time. Two lines can have one stack, and share its time."""
    idle, timeline = evidence.idle[CAUSE_CODE["host_code"]], evidence.foreground
    left = np.ones(len(idle), np.float32)
    for path in time.paths:
        if path.stack:
            left[path.stack.id] = 1 - path.ns / idle[path.stack.id]
    return Edit(
        segments=np.where(timeline.cause == CAUSE_CODE["host_code"], left[timeline.stack], np.float32(1))
    )


def _in_words(time: TimeByStack) -> str:
    line = f"line {time.line.line}" if time.line else ""
    if time.function and is_named_function(time.function):
        return f"Code in {brief(time.function.function or '', 60)}(){line and ', ' + line}"
    return f"Code at {line}" if line else "The rest of the other code"


def doing(evidence: Evidence, time: TimeByStack) -> tuple[str, list[Fix]]:
    """What the thread was doing, and the fixes for that."""
    innermost = TimeByStack([path._replace(calls=path.calls[-1:]) for path in time.paths])

    def mostly(role: str = "", kind: str = "") -> str | None:
        """The costliest call of this role or kind, if such calls are most of the time."""

        def test(label: Label) -> bool:
            return label.role == role or label.kind == kind

        return brief(innermost.top(test)[0][0]) if innermost.mostly(test) else None

    if name := mostly("sleep"):
        return f"sleeping in {name}", [
            Fix("no_sleep", "Remove the sleep"),
            Fix("run_elsewhere", "Wait in another thread while the next work is launched"),
        ]
    if name := mostly("io"):
        action = "Read ahead, and write logs and checkpoints less often or in another thread"
        return f"reading or writing in {name}", [Fix("run_elsewhere", action)]
    wait, op = mostly("wait"), mostly(kind="op")
    if innermost.mostly(lambda label: label.function in ("try_to_block", "block_until_ready")):
        action = (
            "Look at those threads in the timeline. In first calls they compile and tune, so record again "
            "after some warm-up steps, and call `block_until_ready` only once, at the end of them"
        )
        return "waiting for JAX's runtime, whose threads launch nothing meanwhile", [
            Fix("investigate", action)
        ]
    if wait:
        action = (
            "Speed up what it waits for. That is often a data loader or a simulator: give it more workers, "
            "or let it work ahead"
        )
        return f"waiting in {wait} for another thread or process", [Fix("faster_producer", action)]
    if op and not op.startswith("aten::"):
        action = "The framework computes on the CPU or waits here. Check which device the op's tensors are on"
        return f"inside {op}, launching nothing", [Fix("investigate", action)]
    if op:
        return f"running tensor ops on the CPU, mostly {op}", [
            Fix("move_to_gpu", "Move its tensors to the GPU, if this should run there"),
            Fix("run_elsewhere", "Do it once, ahead of time, or in loader workers"),
        ]
    if time.mostly(lambda label: label.kind == "python"):
        top = time.top(lambda label: label.kind == "python" and label.role != "builtin")
        return f"running Python code that is not tensor work: {time.listed(top[:2])}", list(CHEAPER_CODE)
    if samples := evidence.db.ask("diagnosis/findings/host_code.samples").fetchall():
        functions = ", ".join(f"{brief(name)} ({percent(share, 1)})" for name, share in samples)
        return f"computing; CPU samples show {functions}", list(CHEAPER_CODE)
    return "in code that calls no op, which this trace does not record", [
        Fix(
            "investigate",
            "Record with `whyidle run` to see the Python function, and then make that code cheaper",
        ),
        Fix("investigate", "Put ranges around suspects, to see which it is"),
    ]


def garbage_collection(evidence: Evidence) -> Candidate | None:
    collects = evidence.stacks.labelled(lambda label: label.name == "<built-in function collect>")
    if not collects.any():
        return None
    inside = evidence.stacks.under(collects)
    edit = Edit(segments=~inside[evidence.foreground.stack])
    if not evidence.worthwhile(saving := evidence.saving(edit)):
        return None
    return Candidate(
        "garbage_collection",
        "gc.collect() in the loop",
        f"The program calls gc.collect() {rate(evidence, evidence.calls(collects), 'time')}. Each call goes "
        f"through every Python object, which takes {amount(evidence, evidence.host_by_stack[inside].sum())}.",
        [
            Fix(
                "no_gc_collect",
                "Take `gc.collect()` out of the loop",
                None,
                "Python frees a tensor as soon as nothing refers to it, and collects cycles by itself.",
            )
        ],
        evidence.host_time_in(inside),
        saving,
        "If those calls were gone.",
        edit,
        Aim.KNOWN_FAULT,
        "host_code",
        "the loop calls gc.collect()",
    )


def allocator_churn(evidence: Evidence) -> Candidate | None:
    # Freeing waits for the device, so it can cost more than its own time.
    frees = evidence.has_device and evidence.spans.has("free")
    if not (evidence.worthwhile(evidence.gain("memory")) if frees else evidence.matters("memory")):
        return None
    stacks = evidence.stacks
    calls = evidence.calls(stacks.labelled(lambda label: label.role in ("memory", "free")))
    found = Candidate(
        "memory",
        "Allocating memory",
        f"{waits(evidence, evidence.losses['memory'])} on getting memory from the driver and giving it "
        f"back, in {rate(evidence, calls, 'call')}.",
        advice.choose(advice.REUSE_MEMORY, evidence.software),
        evidence.idle_in("memory"),
        evidence.gain("memory"),
        "If memory were reused.",
        Edit.without("memory"),
    )
    if frees:
        found.summary += " Each free also waits until the GPU has run out of work."
    empties = stacks.labelled(lambda label: label.role == "framework" and label.function == "empty_cache")
    if evidence.calls(empties):
        found.title, found.because = "empty_cache() in the loop", "the loop calls torch.cuda.empty_cache()"
        found.where, found.aim = evidence.host_time_in(stacks.under(empties)), Aim.KNOWN_FAULT
        why = (
            "It leaves torch no more memory than it had, and the next step must get all of it from the "
            "driver again."
        )
        found.fixes = [Fix("no_empty_cache", "Take `torch.cuda.empty_cache()` out of the loop", None, why)]
    return found
