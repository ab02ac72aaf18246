"""Keeps text from a trace harmless on a terminal and in a spreadsheet."""

import re
import textwrap
from collections.abc import Sequence

WIDTH = 100


def printable(text: str, lines: bool = False) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the screen."""
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def wrap(text: str, label: str = "") -> str:
    """A paragraph that hangs under its label. A time stays on one line with its unit."""
    return textwrap.fill(
        re.sub(r"(?<=\d) (?=[nmu]?s\b)", "\N{NO-BREAK SPACE}", printable(text)),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        max_lines=8,
        placeholder=" ...",
    ).replace("\N{NO-BREAK SPACE}", " ")


def spreadsheet_cell(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    return (
        "'" + text
        if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
        else text
    )


def as_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns, with numbers to the right."""
    lines = [[printable("NULL" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    is_text = [any(isinstance(row[i], str) for row in rows) for i in range(len(header))]
    return "\n".join(
        "  ".join(
            c.ljust(w) if text else c.rjust(w) for c, w, text in zip(line, widths, is_text, strict=True)
        ).rstrip()
        for line in lines
    )
