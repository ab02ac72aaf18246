"""Where the loop's time goes: the table that the headline's figures come from."""

from collections import Counter
from collections.abc import Iterator

from whyidle.analyze.diagnosis.balance import Balance
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate
from whyidle.analyze.diagnosis.loop import Loop, Phase
from whyidle.analyze.results import TimeRow
from whyidle.analyze.results.parts import BUSY, PARTS, SLOW_STEPS, STEPS

ROUNDING_NS = 100  # what may be left of a phase once the rows of its trace are taken from it
STATES = ("busy", "idle", "cpu", "unseen", "unprofiled")
# The GPU waits for this work of the CPU's only because something has made its queue run empty.
EXPOSED = ("dispatch", "launch_latency", "host_code")
# With no GPU activity the causes split the main thread's time, and ops do their maths on the CPU.
HOST_MEANINGS = {
    "dispatch": "Short tensor operations, whose cost is mostly that of calling them.",
    "host_code": "Other code, or long tensor operations: maths, NumPy, a simulator, I/O.",
}


def make(loop: Loop, ranked: list[Candidate]) -> list[TimeRow]:
    """A pause that has a finding gets a row of its own. The others of a kind share one."""
    traced: list[TimeRow] = []
    others: dict[object, TimeRow] = {}
    for phase in loop.phases:
        own = {position: each for position, each in enumerate(ranked) if each.phase is phase}
        rows = _rows_of_trace(loop, phase, phase.evidence, own) if phase.evidence else []
        traced += rows
        left = phase.ns - sum(row.ns for row in rows)
        if rows and (phase.kind is STEPS or left <= ROUNDING_NS):
            max(rows, key=lambda row: row.ns).ns += left
        elif left:
            if phase.kind is SLOW_STEPS:  # steps that keep growing are what makes them slow
                own |= {position: each for position, each in enumerate(ranked) if each.id == "growing_steps"}
            row = _row_of_samples(loop, phase, None if rows else next(iter(own), None))
            others.setdefault((phase.kind, row.state, row.finding), row).ns += left
    titles = Counter(row.title for row in others.values())
    for row in others.values():
        if titles[row.title] > 1:
            row.title += ", elsewhere" if row.finding is None else f" (finding {row.finding + 1})"
    rows = [*traced, *others.values()]
    for row in rows:
        row.share = round(loop.steps.of_loop(row.ns), 4)
    return sorted(rows, key=lambda row: (STATES.index(row.state), -row.ns))


def _row_of_samples(loop: Loop, phase: Phase, finding: int | None) -> TimeRow:
    kind = phase.kind
    state = "cpu" if not loop.steps.has_device else "unprofiled" if phase.may_use_gpu else "idle"
    part = "unknown" if state == "unprofiled" else kind.cause
    return TimeRow(kind.title, kind.meaning, part, state, 0, finding=finding, phase=kind.id)


def _rows_of_trace(
    loop: Loop, phase: Phase, evidence: Evidence, found: dict[int, Candidate]
) -> list[TimeRow]:
    """`found` has the phase's findings, by their positions."""
    idle = "idle" if evidence.has_device else "cpu"
    left = Counter(evidence.parts)
    rows = []
    if unseen := min(evidence.program.unseen_ns, left["unknown"]):
        left["unknown"] -= unseen
        meaning = "The GPU probably ran work then, whose records the trace lacks."
        rows.append(TimeRow("Missing records", meaning, "unknown", "unseen", unseen))
    for position, each in found.items():
        is_first = position == min(found) and each.is_traced
        claimed = _time_of_first(evidence, each, phase.balance) if is_first else each.own_time
        own = Counter(claimed) & left
        left -= own
        rows += _own_rows(each, position, own, idle)
    for part, ns in (+left).items():
        is_rest = ns < evidence.parts[part] - unseen * (part == "unknown")
        if is_rest and ns <= ROUNDING_NS:
            continue
        meaning = PARTS[part].meaning if evidence.has_device else HOST_MEANINGS.get(part, PARTS[part].meaning)
        title = PARTS[part].title + ", elsewhere" * is_rest
        rows.append(TimeRow(title, meaning, part, "busy" if part in BUSY else idle, ns))
    for row in rows if phase.kind is not STEPS else []:
        row.ns, row.phase = row.ns * loop.ns // evidence.loop_ns, phase.kind.id
        row.title = row.title.removesuffix(phase.kind.in_title) + (phase.kind.in_title or ", in pauses")
    return rows


def _own_rows(found: Candidate, position: int, own: Counter[str], idle: str) -> Iterator[TimeRow]:
    title, part = found.title, found.part or "host_code"
    if found.id == part and not found.own_time:
        title = f"Caused by {PARTS[part].name}"
    meaning = f"The time that finding {position + 1} is about. It is in no other row."
    if kernels := own.pop("compute", 0):
        yield TimeRow(f"{title}: GPU work", meaning, "compute", "busy", kernels, finding=position)
    if own:
        yield TimeRow(title, meaning, part, idle, own.total(), finding=position)


def _time_of_first(evidence: Evidence, first: Candidate, balance: Balance) -> dict[str, int]:
    """A sync takes little time itself, but makes the GPU wait for other things. That wait is its own too."""
    parts, part = Counter(evidence.parts), first.part or ""
    own = Counter(first.own_time)
    gains_far_more = first.saving_ns > 2 * evidence.losses.get(part, first.saving_ns)
    if first.stacks is not None:
        launched = evidence.activity_ns[first.stacks[evidence.activities["stack_id"]]]
        own["compute"] = round(parts["compute"] * (launched.sum() / max(evidence.activity_ns.sum(), 1)))
    elif own or not (first.edit and gains_far_more):
        return own
    elif balance.part == "compute":  # what disturbs a busy GPU lengthens its kernels
        return {"compute": first.saving_ns}
    else:
        own[part] = parts[part]
    exposed = {each: parts[each] - own[each] for each in EXPOSED if evidence.has_device}
    share = min(max(first.saving_ns - own.total(), 0) / max(sum(exposed.values()), 1), 1)
    return own + Counter({each: round(ns * share) for each, ns in exposed.items()})
