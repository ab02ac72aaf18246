"""One moment of the trace at which a finding can be seen."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.results import Stretch

# A call that fills this much of a step is the step itself, and shows nothing in particular.
WHOLE_STEP_SHARE = 0.9
# A finding that blames these is best seen on the GPU's row.
ON_THE_GPU = ("compute", "communication", "transfer")


def find(evidence: Evidence, where: TimeByStack, part: str | None) -> Stretch | None:
    """The longest instance of its GPU work; else of the call that it names; else of its kind of idle time."""

    def longest(what: str, **which: object) -> Stretch | None:
        row = evidence.db.ask(f"diagnosis/examples.{what}", **which).fetchone()
        return Stretch(*row) if row else None

    heaviest = max(where.paths, key=lambda path: path.ns).stack if where.paths else None
    if heaviest is None:
        return longest("idle", cause=part)
    if part in ON_THE_GPU and (work := longest("work", stack=heaviest.id)):
        return work
    named = where.common_path[-1:]
    caller = next((stack for stack in heaviest.path() if stack.label in named), None)
    call = longest("call", stack=caller.id) if caller else None
    step_ns = evidence.window.duration_ns / (evidence.window.steps or 1)
    if call and call.duration_ns < WHOLE_STEP_SHARE * step_ns:
        return call
    return longest("idle", cause=part) or longest("call", stack=heaviest.id)
