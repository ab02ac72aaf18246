"""What a page draws that the analysis has worked out, and that is no part of the JSON."""

from dataclasses import dataclass, field

from whyidle.analyze.details.flame import Flame
from whyidle.analyze.jobs.late import Job
from whyidle.analyze.whole_run.course import Course


@dataclass
class Pictures:
    course: Course | None = None
    job: Job | None = None
    # What the workers or the threads that a finding blames were running, by that finding's position.
    elsewhere: dict[int, Flame] = field(default_factory=dict)
