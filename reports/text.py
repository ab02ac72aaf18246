"""Keeps text from a trace harmless on a terminal and in a spreadsheet."""

import numbers
import re
import textwrap
from collections.abc import Sequence

from whyidle.analyze.results.wording import brief

WIDTH = 100
# A name cut shorter than this says nothing.
NARROWEST_COLUMN = 24


def printable(text: str, lines: bool = False) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the screen."""
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def wrap(text: str, label: str = "") -> str:
    """Wrap a paragraph, indented past its label. No line break splits a name, or a time from its unit."""
    room = WIDTH - len(label) - len("...")
    words = " ".join(brief(word, room) for word in printable(text).split(" "))
    return textwrap.fill(
        re.sub(r"(?<=\d) (?=[nmu]?s\b)", "\N{NO-BREAK SPACE}", words),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        max_lines=12,
        placeholder=" ...",
    ).replace("\N{NO-BREAK SPACE}", " ")


def spreadsheet_cell(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a cell's text as a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], width: int | None = None, right: range = range(0)
) -> str:
    """Aligned columns. Numbers, and the columns in `right`, are aligned to the right.

    To fit a `width`, the longest texts are shortened. If that is not enough, each value gets its own line.
    """
    lines = [[printable("NULL" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    is_number = [
        i in right or all(isinstance(row[i], numbers.Number | None) for row in rows)
        for i in range(len(header))
    ]
    if width:
        widths = [
            wide if number else min(wide, width) for wide, number in zip(widths, is_number, strict=True)
        ]
    while width and sum(widths) + 2 * (len(widths) - 1) > width:
        texts = [i for i, wide in enumerate(widths) if not is_number[i] and wide > NARROWEST_COLUMN]
        if not texts:
            return _as_records(lines[0], lines[1:], width)
        widths[max(texts, key=lambda i: widths[i])] -= 1
    return "\n".join(
        "  ".join(
            cell.rjust(wide) if number else _fit(cell, wide).ljust(wide)
            for cell, wide, number in zip(line, widths, is_number, strict=True)
        ).rstrip()
        for line in lines
    )


def _as_records(names: list[str], rows: list[list[str]], width: int) -> str:
    if not rows:
        return "\n".join(_fit(name, width) for name in names)
    wide = min(max(map(len, names)), width // 2)
    return "\n\n".join(
        "\n".join(
            f"{_fit(name, wide):<{wide}}  {_fit(cell, max(width - wide - 2, NARROWEST_COLUMN))}"
            for name, cell in zip(names, row, strict=True)
        )
        for row in rows
    )


def _fit(text: str, width: int) -> str:
    return text if len(text) <= width else brief(text, width - len("..."))
