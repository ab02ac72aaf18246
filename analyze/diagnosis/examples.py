"""One moment of the trace at which a finding can be seen."""

from whyidle.analyze.diagnosis import names
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.host.stacks import Stack
from whyidle.analyze.results import Example
from whyidle.analyze.results.parts import PARTS
from whyidle.analyze.results.wording import brief, duration

# A call that fills this much of a step is the step itself, and shows nothing in particular.
WHOLE_STEP_SHARE = 0.9
# A finding that blames these is best seen on the GPU's row.
ON_THE_GPU = ("compute", "communication", "transfer")


def find(evidence: Evidence, where: TimeByStack, part: str | None) -> Example | None:
    """The longest instance of its GPU work; else of the call that it names; else of its kind of idle time."""

    def longest(query: str, what: str, **which: object) -> Example | None:
        row = evidence.db.ask(f"diagnosis/examples.{query}", **which).fetchone()
        return (
            Example(row[0], row[1], f"The longest {what}, which takes {duration(row[1])}.") if row else None
        )

    def call_of(stack: Stack) -> Example | None:
        return longest("call", f"call of {brief(names.caption(stack.label.name), 70)}", stack=stack.id)

    def idle() -> Example | None:
        stretch = "stretch in which the GPU waits on" if evidence.has_device else "stretch of"
        return longest("idle", f"{stretch} {PARTS[part].name}", cause=part) if part else None

    heaviest = max(where.paths, key=lambda path: path.ns).stack if where.paths else None
    if heaviest is None:
        return idle()
    if part in ON_THE_GPU and (work := longest("work", "piece of this work on the GPU", stack=heaviest.id)):
        return work
    named = where.common_path[-1:]
    caller = next((stack for stack in heaviest.path() if stack.label in named), None)
    call = call_of(caller) if caller else None
    step_ns = evidence.window.duration_ns / (evidence.window.steps or 1)
    if call and call.duration_ns < WHOLE_STEP_SHARE * step_ns:
        return call
    return idle() or call_of(heaviest)
