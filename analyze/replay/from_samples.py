"""Where no profiler ran, the trace is only a stretch of the samples. All of them say what a step holds."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from whyidle.analyze.host.stacks import SCOPES
from whyidle.analyze.replay.program import Program, whole_shares
from whyidle.analyze.results import WhatIf
from whyidle.analyze.results.parts import CAUSES
from whyidle.analyze.whole_run.samples import Stacks


def by_cause(stacks: Stacks) -> dict[str, Stacks]:
    """Samples show no op and no launch, so the outermost scope gives the cause."""
    found: dict[str, Stacks] = defaultdict(Counter)
    for stack, ns in stacks.items():
        scopes = (SCOPES[call.label.role] for call in stack if call.label.role in SCOPES)
        found[next(scopes, "host_code")][stack] = ns
    return found


def follow(
    program: Program, what_if: dict[str, WhatIf], stacks: Stacks, steps: int
) -> tuple[Program, dict[str, WhatIf]]:
    """The program, with its time split as that of the sampled stacks is, and its scenarios to match."""
    sampled = by_cause(stacks)
    weights = np.array([sampled[cause].total() for cause in CAUSES])
    if step := program.unprofiled:
        causes = Counter(dict(zip(CAUSES, whole_shares(weights, step.step_ns), strict=True)))
        step = replace(step, causes=dict(causes.most_common()))
        parts = {cause: ns * steps for cause, ns in causes.items()}
    else:
        parts = dict(zip(CAUSES, whole_shares(weights, program.duration_ns), strict=True))
    left_ns = program.duration_ns - parts["input"]
    row = what_if["no_input_wait"]
    row = replace(
        row, saving_ns=parts["input"], duration_ns=left_ns, step_ns=left_ns // steps if steps else None
    )
    return replace(program, parts=dict(+Counter(parts)), unprofiled=step), what_if | {"no_input_wait": row}
