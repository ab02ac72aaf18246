"""Where the loop's time goes: the table that the headline's figures come from."""

from collections import Counter

from whyidle.analyze.diagnosis.balance import Balance
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.ranking import Ranked
from whyidle.analyze.parts import BUSY, PARTS
from whyidle.analyze.results import TimeRow

STATES = ("busy", "idle", "cpu", "unseen", "unprofiled")
# The GPU waits for this work of the CPU's only because something has made its queue run empty.
EXPOSED = ("dispatch", "launch_latency", "host_code")
# With no GPU activity the causes split the main thread's time, and ops do their maths on the CPU.
HOST_MEANINGS = {
    "dispatch": "Short tensor operations, whose cost is mostly that of calling them.",
    "host_code": "Other code, or long tensor operations: maths, NumPy, a simulator, I/O.",
}


def make(evidence: Evidence, ranked: list[Ranked], balance: Balance) -> list[TimeRow]:
    idle = "idle" if evidence.has_device else "cpu"
    left = Counter(evidence.parts)
    rows = []
    if unseen := min(evidence.program.unseen_ns, left["unknown"]):
        left["unknown"] -= unseen
        meaning = "The GPU probably ran work then, whose records the trace lacks."
        rows.append(TimeRow("Missing records", meaning, "unknown", "unseen", unseen))
    for position, each in enumerate(ranked):
        own = (
            Counter(_time_of_first(evidence, each, balance) if position == 0 else each.candidate.own_time)
            & left
        )
        left -= own
        title, meaning = (
            each.candidate.title,
            f"The time that finding {position + 1} is about. It is in no other row.",
        )
        if kernels := own.pop("compute", 0):
            rows.append(TimeRow(f"{title}: GPU work", meaning, "compute", "busy", kernels, finding=position))
        if own:
            rows.append(
                TimeRow(title, meaning, each.part or "host_code", idle, own.total(), finding=position)
            )
    for part, ns in (+left).items():
        is_rest = ns < evidence.parts[part] - unseen * (part == "unknown")
        meaning = PARTS[part].meaning if evidence.has_device else HOST_MEANINGS.get(part, PARTS[part].meaning)
        title = PARTS[part].title + ", elsewhere" * is_rest
        rows.append(TimeRow(title, meaning, part, "busy" if part in BUSY else idle, ns))
    rows += _pause_rows(evidence, ranked, idle)
    for row in rows:
        row.share = round(evidence.loop.share(row.ns), 4)
    return sorted(rows, key=lambda row: (STATES.index(row.state), -row.ns))


def _time_of_first(evidence: Evidence, first: Ranked, balance: Balance) -> dict[str, int]:
    """A sync takes little time itself, but makes the GPU wait for other things. That wait is its own too."""
    part, candidate = first.part, first.candidate
    own = dict(candidate.own_time)
    if candidate.stacks is not None:
        launched = candidate.stacks[evidence.graph.work.columns["stack_id"]]
        share_of_work = evidence.activity_ns[launched].sum() / max(evidence.activity_ns.sum(), 1)
        own["compute"] = round(evidence.parts.get("compute", 0) * share_of_work)
    elif (
        own
        or not candidate.edit
        or part not in evidence.losses
        or first.saving_ns <= 2 * evidence.losses[part]
    ):
        return own
    elif balance.part == "compute":  # what disturbs a busy GPU lengthens its kernels
        return {"compute": first.saving_ns}
    else:
        own[part] = evidence.parts.get(part, 0)
    exposed = {
        each: evidence.parts.get(each, 0) - own.get(each, 0) for each in EXPOSED if evidence.has_device
    }
    share = min(max(first.saving_ns - sum(own.values()), 0) / max(sum(exposed.values()), 1), 1)
    return Counter(own) + Counter({each: round(ns * share) for each, ns in exposed.items()})


def _pause_rows(evidence: Evidence, ranked: list[Ranked], idle: str) -> list[TimeRow]:
    """A pause that has a finding gets a row of its own. The others of a kind share one."""
    rows: dict[object, TimeRow] = {}
    for pause in evidence.loop.pauses:
        kind = pause.kind
        position = next((at for at, each in enumerate(ranked) if each.candidate.pause is pause), None)
        state = "unprofiled" if pause.may_use_gpu and evidence.has_device else idle
        part = "unknown" if state == "unprofiled" else kind.cause
        row = rows.setdefault((kind, state, position), TimeRow(kind.title, kind.meaning, part, state, 0))
        row.ns, row.finding = row.ns + pause.ns, position
    titles = Counter(row.title for row in rows.values())
    for row in rows.values():
        if titles[row.title] > 1:
            row.title += ", elsewhere" if row.finding is None else f" (finding {row.finding + 1})"
    return [row for row in rows.values() if row.ns]
