"""Which of the user's own functions and hooks cost more than their work is worth.

Each heavy one is replayed away: its host time, its waits, its kernels and its backward pass. No name is known
beforehand. What tells a costly helper from the model itself is that it does little of the GPU's work.
"""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import host_code, syncs
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, rate
from whyidle.analyze.diagnosis.names import is_library_frame, is_named_function
from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import SCOPES
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.parts import CAUSE_CODE, CAUSES
from whyidle.analyze.results.wording import brief
from whyidle.analyze.storage.arrays import Array

# Each costs a replay.
MAX_TRIED = 8
# A function that launches more of the GPU's work than this is the model, and removing it is no fix.
MODEL_SHARE = 0.35
# One that holds nearly all of the host's time is the step. If it is slow by itself, its cause names it.
WHOLE_STEP_SHARE = 0.95
# In a run that is bound by launches, every function costs about its share of the GPU's work. One stands out
# when it costs this many times that, or when it makes the CPU wait.
OUT_OF_PROPORTION = 1.5
# A function is to blame, and not its caller, if it has this much of the caller's gain.
OWN_SHARE = 0.75
# Removing a function is an upper bound on any fix, so a small gain is not worth the reader's time.
LEAST_SHARE = 0.1
# With this many syncs in each call, they are in a loop, and the loop is what to mend.
LOOP_SYNCS = 4
RUNS_BACKWARD = "<built-in method run_backward "


@dataclass
class Suspect:
    label: Label
    entries: Array  # the stacks that are calls of it
    gone: Array  # and all that would go with it
    edit: Edit
    saving_ns: int


def costly_functions(evidence: Evidence) -> list[Candidate]:
    suspects = [suspect for label in _heaviest(evidence) if (suspect := _try_without(evidence, label))]
    blamed: list[Suspect] = []
    for suspect in sorted(suspects, key=lambda suspect: -suspect.saving_ns):
        callees = (other for other in suspects if other is not suspect and _is_within(other, suspect))
        if any(callee.saving_ns >= OWN_SHARE * suspect.saving_ns for callee in callees):
            continue
        if not any(_is_within(suspect, caller) for caller in blamed):
            blamed.append(suspect)
    return [_describe(evidence, suspect) for suspect in blamed]


def _is_within(inner: Suspect, outer: Suspect) -> bool:
    return bool(outer.gone[inner.entries].all())


def _heaviest(evidence: Evidence) -> list[Label]:
    """The functions with the most host and device time, but not the model, the step or the loader's."""
    stacks, labels = evidence.stacks, evidence.spans.labels
    is_function = stacks.labelled(is_named_function)
    if not is_function.any():
        return []
    numbers = np.flatnonzero(is_function)

    def by_label(own: Array) -> Array:
        return intervals.totals(stacks.label[numbers], stacks.inclusive(own)[numbers], len(labels))

    host = by_label(evidence.host_by_stack * ~_have_their_own_cause(evidence))
    # With no GPU to show what the model is, modules show it.
    roles = ("optimizer", "backward") if evidence.has_device else ("optimizer", "backward", "module")
    training = stacks.labelled(lambda label: label.role in roles or label.name.startswith(RUNS_BACKWARD))
    trains = by_label(training.astype(int)) > 0
    work = intervals.totals(evidence.activities["stack_id"], evidence.activity_ns, len(stacks.all))
    is_the_step = by_label(evidence.host_by_stack) > WHOLE_STEP_SHARE * evidence.host_by_stack.sum()
    is_the_model = by_label(work) > MODEL_SHARE * work.sum()
    weight = (host + by_label(work)) * ~(trains | is_the_step | is_the_model)
    heaviest = np.argsort(-weight, kind="stable")[:MAX_TRIED].tolist()
    return [labels[number] for number in heaviest if evidence.worthwhile(weight[number])]


def _have_their_own_cause(evidence: Evidence) -> Array:
    """Data loading and compiling have findings of their own, whichever function calls them."""
    return evidence.stacks.under(evidence.stacks.of(*SCOPES))


def _try_without(evidence: Evidence, label: Label) -> Suspect | None:
    stacks = evidence.stacks
    entries = stacks.labelled(lambda other: other is label)
    gone = stacks.with_backward(entries) & (entries | ~_have_their_own_cause(evidence))
    launched_ns = evidence.activity_ns[gone[evidence.activities["stack_id"]]].sum()
    work = launched_ns / max(evidence.activity_ns.sum(), 1)
    if work > MODEL_SHARE or not (evidence.has_device or _main_cause(evidence, gone) == "host_code"):
        return None
    if not evidence.has_device and stacks.mask(lambda stack: stack.in_model)[entries].any():
        return None
    edit = Edit.without_stacks(evidence.graph, gone)
    saving = evidence.saving(edit)
    stands_out = _syncs_in(evidence, gone).any() or evidence.share(saving) >= OUT_OF_PROPORTION * work
    return (
        Suspect(label, entries, gone, edit, saving)
        if stands_out and evidence.share(saving) >= LEAST_SHARE
        else None
    )


def _syncs_in(evidence: Evidence, gone: Array) -> Array:
    """Whether each of the replay's waits is a sync in one of the stacks that are gone."""
    return np.asarray(evidence.graph.waits["is_sync"] & gone[evidence.graph.waits["stack_id"]])


def _main_cause(evidence: Evidence, gone: Array) -> str:
    timeline = evidence.foreground
    ns = np.bincount(timeline.cause, evidence.segment_ns * gone[timeline.stack], len(CAUSES))
    return max(
        ("dispatch", "host_code", "sync", "transfer", "memory"), key=lambda cause: ns[CAUSE_CODE[cause]]
    )


def _describe(evidence: Evidence, suspect: Suspect) -> Candidate:
    stacks, name = evidence.stacks, brief(suspect.label.function or "", 60)
    sync_stacks = evidence.graph.waits["stack_id"][_syncs_in(evidence, suspect.gone)]
    launches = int(suspect.gone[evidence.activities["stack_id"]].sum())
    cause, is_hook = _main_cause(evidence, suspect.gone), _is_hook(evidence, suspect)
    calls = max(evidence.calls(suspect.entries), 1)
    summary = f"{'The hook ' * is_hook}{name}() runs {rate(evidence, calls, 'time')}"
    if cause == "host_code":
        idle = evidence.idle["host_code"] * suspect.gone
        time = evidence.spread(idle) if idle.any() else evidence.host_time_in(suspect.gone)
        what, fixes = host_code.doing(evidence, time)
        summary += f", and is {what}."
    else:
        summary += (
            f", and launches {rate(evidence, launches, 'small kernel or copy', 'small kernels or copies')}."
        )
        fixes = ["vectorise"]
    if len(sync_stacks) and cause != "host_code":
        cause, form = "sync", syncs.usual_form(evidence, sync_stacks, np.ones(len(sync_stacks)))
        times = evidence.calls(suspect.gone & stacks.of("sync", "event_sync"))
        summary += f" It makes the CPU wait for the GPU {rate(evidence, times or calls, 'time')}"
        summary += f", for {form.wrote}." if form else "."
        if form and (times < LOOP_SYNCS * calls or ".item()" not in form.wrote):
            fixes = list(form.fixes)
    if cause != "host_code":
        fixes.append("skip")
    calls_of_it = evidence.spread(evidence.calls_by_stack * suspect.entries + suspect.entries)
    return Candidate(
        "host_code" if cause == "host_code" else "costly_function",
        f"Your {'hook' if is_hook else 'function'} {name}()",
        summary,
        fixes,
        evidence.locate(calls_of_it, names_line=False),
        suspect.edit,
        "If the function were gone, with its waits and its kernels. A cheaper form of it gains a little "
        "less.",
        cause,
        f"{name}() {'keeps the CPU waiting for results' if cause == 'sync' else 'holds up the CPU'}",
        aim=Aim.FUNCTION,
        own_time=evidence.idle_under(suspect.gone),
        stacks=suspect.gone,
        saving_ns=suspect.saving_ns,
        words={"leave_it_out": "Remove the hook (`handle.remove()`)" if is_hook else "Call it less often"},
    )


def _is_hook(evidence: Evidence, suspect: Suspect) -> bool:
    """A module calls its forward() and its hooks, and nothing else."""
    caller = evidence.stacks.all[evidence.stacks.parent[np.argmax(suspect.entries)]].label
    by_module = caller.role == "module" or is_library_frame(caller, "torch/nn/modules/module.py")
    name = suspect.label.function or ""
    return by_module and ("hook" in name or "forward" not in name)
