"""Words and colours that only the reports need. Those of parts and verdicts are in analyze/parts.py."""

from whyidle.analyze.parts import PARTS, VERDICTS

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
