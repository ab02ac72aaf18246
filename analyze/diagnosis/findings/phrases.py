"""How every finding words its figures."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.results import Finding, Place
from whyidle.analyze.wording import count, duration, percent


def amount(evidence: Evidence, ns: float) -> str:
    """Like "12 ms a step (40% of the time)"."""
    each = f"{duration(ns / evidence.window.steps)} a step" if evidence.window.steps else duration(ns)
    return f"{each} ({percent(ns, evidence.window.duration_ns)} of the time)"


def rate(evidence: Evidence, number: float, one: str, many: str = "") -> str:
    steps = evidence.window.steps
    if steps and number >= steps:
        return f"{count(number / steps, one, many)} a step"
    return count(number, one, many)


def waits(evidence: Evidence, ns: float) -> str:
    subject = "The GPU waits" if evidence.has_device else "The main thread spends"
    return f"{subject} {amount(evidence, ns)}"


def finding(
    evidence: Evidence,
    id: str,
    title: str,
    summary: str,
    fix: str,
    where: TimeByStack | str,
    saving: int = 0,
    basis: str = "",
) -> Finding:
    place, line = (Place(), where) if isinstance(where, str) else where.place()
    if id != "sync" and evidence.worthwhile(saving - evidence.losses.get(id, saving)):
        basis += " That is more than the wait itself, as the host could then run ahead and hide other work."
    if saving and evidence.profiler_distorts:
        basis += " The profiler slowed this run, so the real gain is likely smaller."
    if saving and id != "device_wait" and evidence.replay_is_rough:
        basis += " Rough: the replay leaves out waits that this trace does not explain."
    per_step = saving // evidence.window.steps if evidence.window.steps else None
    return Finding(id, title, summary, line, fix, saving, per_step, basis.strip(), place)
