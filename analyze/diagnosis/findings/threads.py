"""Another Python thread holds the GIL, so the thread that launches work keeps waiting for it."""

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, amount, rate
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Example
from whyidle.analyze.results.wording import brief, duration
from whyidle.analyze.storage.arrays import Array

# A thread that wants the GIL back asks for it only after Python's switch interval, which is 5 ms.
SHORTEST_STALL_NS = 4_500_000
# Slow code is slow in one place. A wait for the GIL comes wherever a call returns.
MIN_STALLS = 5
MIN_PLACES = 3


def busy_thread(evidence: Evidence) -> Candidate | None:
    stalls = _stalls(evidence)
    if len(stalls) < MIN_STALLS:
        return None
    timeline, spans = evidence.foreground, evidence.spans
    for (thread,) in evidence.db.ask("diagnosis/findings/threads.bystanders").fetchall():
        # A call that begins or ends in Python shows that its thread had the GIL just then.
        times, span = spans.leaves(thread)
        first, last = (
            times.searchsorted(timeline.times[stalls]),
            times.searchsorted(timeline.times[stalls + 1]),
        )
        held = stalls[last > first]
        places = set(evidence.stacks.label[timeline.stack[held]].tolist())
        if len(held) < max(MIN_STALLS, len(stalls) / 2) or len(places) < MIN_PLACES:
            continue
        stack = np.append(spans.stack, -1)[span]
        pieces = list(intervals.cut(times, timeline.times[held], timeline.times[held + 1]))
        stack_ids = np.concatenate([stack[segment] for _, segment, _, _ in pieces])
        lengths = np.concatenate([end - start for _, _, start, end in pieces])
        # A thread that mostly sleeps or waits has let go of the GIL.
        waiting = evidence.stacks.of("sleep", "wait", "io")
        waiting[-1] = True
        if lengths[waiting[stack_ids]].sum() < lengths.sum() / 2:
            return _describe(evidence, held, evidence.by_stack(stack_ids, lengths))
    return None


def _stalls(evidence: Evidence) -> Array:
    """The segments in which the host stood still, in code that otherwise only dispatches ops."""
    stacks, timeline = evidence.stacks, evidence.foreground
    long = np.flatnonzero(evidence.segment_ns >= SHORTEST_STALL_NS / 2)
    long = long[evidence.segments_of("dispatch", "host_code")[long] & (timeline.stack[long] >= 0)]
    long = long[timeline.times[long + 1] - timeline.times[long] >= SHORTEST_STALL_NS]
    if len(long) < MIN_STALLS:
        return long
    calls_ops = stacks.reaching(stacks.of("op"))
    # With no GPU, a long op is doing its arithmetic.
    may_stall = calls_ops & stacks.mask(
        lambda stack: (
            stack.author != "foreign"
            and (evidence.has_device or stack.op < 0 or stack.label.role == "backward")
        )
    )
    return np.asarray(long[may_stall[timeline.stack[long]]])


def _describe(evidence: Evidence, stalls: Array, other_thread: TimeByStack) -> Candidate:
    stays = np.ones(len(evidence.foreground.cause), bool)
    stays[stalls] = False
    edit = Edit(segments=stays)
    function = evidence.locate(other_thread).place.function
    name = f"{brief(function, 60)}()" if function else "Python code"
    times = evidence.foreground.times
    longest = stalls[np.argmax(times[stalls + 1] - times[stalls])]
    start, ns = int(times[longest]), int(times[longest + 1] - times[longest])
    caption = f"The main thread stands still for {duration(ns)}, while the thread below it runs {name}."
    return KnownFault(
        "busy_thread",
        "Another thread holds the GIL",
        f"Another thread runs {name} without pause, and Python runs one thread at a time. The thread that "
        f"does the tensor work stands still {rate(evidence, len(stalls), 'time')} to get the GIL back, for "
        f"{amount(evidence, evidence.segment_ns[stalls].sum())} in all.",
        ["use_process", "let_it_sleep"],
        other_thread,
        edit,
        "If those waits for the GIL were gone.",
        "host_code",
        f"another thread holds Python's GIL, in {name}",
        example=Example(start, ns, caption),
        elsewhere=("the thread that holds the GIL", other_thread),
    )
