"""The page of `whyidle compare`."""

import re
from itertools import accumulate

from whyidle.analyze.comparison import Comparison
from whyidle.analyze.comparison.caveats import with_own_option
from whyidle.analyze.comparison.headline import SUBJECTS
from whyidle.reports import page

MAX_ROWS = 200
# Splitting by this makes every second piece a time, which must not part from its unit at a line's end.
TIME = re.compile(r"(\b\d[\d.,]{0,20} [nmu]?s\b)")
# A long name may go on to the next line after one of these, and so need not break within a word.
SEPARATOR = re.compile(r"(?<=[/\\.])|(?<=[^\W_]_)")
# Keys that a reader could not guess.
SETTINGS = {
    "speed_probe_ns": "The nanoseconds that a fixed Python loop takes. More means a slower or busier CPU.",
    "load": "How many processes wanted a CPU core, on average.",
    "cpu_quota": "How many cores' worth of time the container allows.",
    "usable_cores": "How many CPU cores the program may run on.",
    "torch.default_device": "torch.set_default_device sets this, and slows every torch call.",
    "torch.function_modes": "Each mode sends every torch call through Python.",
    "torch.anomaly_detection": "This checks every op of the backward pass, which is slow.",
    "env.CUDA_LAUNCH_BLOCKING": "When this is 1, the CPU waits for every kernel.",
    "nvidia_smi.throttled_by": "Why the GPU lowered its clock.",
    "nvidia_smi.other_processes": "The other programs that were using the GPUs.",
}


def render(c: Comparison) -> str:
    return page.render(
        "compare.html",
        c=c,
        headline=TIME.split(c.headline),
        # The walk from A's time to B's reaches each of these, as one part after another changes.
        stops=list(accumulate((part.b_ns - part.a_ns for part in c.judged.parts), initial=c.judged.a_ns)),
        pieces=SEPARATOR.split,
        subject=SUBJECTS[c.judged.basis],
        with_own_option=with_own_option,
        MAX_ROWS=MAX_ROWS,
        SETTINGS=SETTINGS,
    )
