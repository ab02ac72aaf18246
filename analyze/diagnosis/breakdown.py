"""Where the loop's time goes: the table that the headline's figures come from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from whyidle.analyze.diagnosis.balance import Balance
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate
from whyidle.analyze.results import TimeRow
from whyidle.analyze.results.parts import BUSY, PARTS

ROUNDING_NS = 100  # what may be left of a pause once its own rows are taken from it
STATES = ("busy", "idle", "cpu", "unseen", "unprofiled")
# The GPU waits for this work of the CPU's only because something has made its queue run empty.
EXPOSED = ("dispatch", "launch_latency", "host_code")
# With no GPU activity the causes split the main thread's time, and ops do their maths on the CPU.
HOST_MEANINGS = {
    "dispatch": "Short tensor operations, whose cost is mostly that of calling them.",
    "host_code": "Other code, or long tensor operations: maths, NumPy, a simulator, I/O.",
}


def make(evidence: Evidence, ranked: list[Candidate], balance: Balance) -> list[TimeRow]:
    idle = "idle" if evidence.has_device else "cpu"
    left = Counter(evidence.parts)
    rows = []
    if unseen := min(evidence.program.unseen_ns, left["unknown"]):
        left["unknown"] -= unseen
        meaning = "The GPU probably ran work then, whose records the trace lacks."
        rows.append(TimeRow("Missing records", meaning, "unknown", "unseen", unseen))
    for position, each in enumerate(ranked):
        claimed = _time_of_first(evidence, each, balance) if position == 0 else each.own_time
        own = Counter(claimed) & left
        left -= own
        rows += _own_rows(each, position, own, idle)
    for part, ns in (+left).items():
        is_rest = ns < evidence.parts[part] - unseen * (part == "unknown")
        meaning = PARTS[part].meaning if evidence.has_device else HOST_MEANINGS.get(part, PARTS[part].meaning)
        title = PARTS[part].title + ", elsewhere" * is_rest
        rows.append(TimeRow(title, meaning, part, "busy" if part in BUSY else idle, ns))
    rows += _pause_rows(evidence, ranked, idle)
    for row in rows:
        row.share = round(evidence.loop.share(row.ns), 4)
    return sorted(rows, key=lambda row: (STATES.index(row.state), -row.ns))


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
        launched = evidence.activity_ns[first.stacks[evidence.graph.work.columns["stack_id"]]]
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


def _pause_rows(evidence: Evidence, ranked: list[Candidate], idle: str) -> list[TimeRow]:
    """A pause that has a finding gets a row of its own. The others of a kind share one."""
    rows: dict[object, TimeRow] = {}
    profiled = []
    for pause in evidence.loop.pauses:
        kind = pause.kind
        for row, candidate in pause.rows:
            profiled.append(
                replace(row, finding=next((at for at, c in enumerate(ranked) if c is candidate), None))
            )
        position = next(
            (at for at, each in enumerate(ranked) if each.pause is pause and not pause.rows), None
        )
        state = "unprofiled" if pause.may_use_gpu and evidence.has_device else idle
        part = "unknown" if state == "unprofiled" else kind.cause
        row = rows.setdefault((kind, state, position), TimeRow(kind.title, kind.meaning, part, state, 0))
        row.ns, row.finding = row.ns + pause.ns - sum(each.ns for each, _ in pause.rows), position
    titles = Counter(row.title for row in rows.values())
    for row in rows.values():
        if titles[row.title] > 1:
            row.title += ", elsewhere" if row.finding is None else f" (finding {row.finding + 1})"
    return [row for row in (*rows.values(), *profiled) if row.ns > ROUNDING_NS]
