"""Keeps text from a trace harmless on a terminal."""


def printable(text: str, lines: bool = False) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the screen."""
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)
