"""Words and colours that only the reports need. Those of parts and verdicts are in analyze/parts.py."""

from whyidle.analyze.parts import PARTS, VERDICTS

# With no GPU activity the causes split the main thread's time, and ops do their maths on the CPU.
HOST_MEANINGS = {
    "dispatch": "Short tensor operations, whose cost is mostly that of calling them.",
    "host_code": "Other code, or long tensor operations: maths, NumPy, a simulator, I/O.",
}

# The parts of a whole run. A pause goes by its kind.
RUN_PARTS = {
    "start_up": "start-up",
    "steps": "steps",
    "validation": "validation",
    "checkpoint": "checkpoints",
    "waiting": "waiting for work",
    "other": "other pauses",
    "profiler": "whyidle's profiling",
    "shut_down": "shut-down",
}

FRAMES = {
    "user": "Your code",
    "library": "Library code",
    "module": "Model layer",
    "range": "Named range",
    "op": "Op (one tensor operation)",
    "call": "Driver or system call",
}

# A verdict has the colour of the part that it blames.
VERDICT_COLOURS = dict.fromkeys(VERDICTS, PARTS["unknown"].colour) | {
    part.limit.label: part.colour for part in PARTS.values() if part.limit
}
