"""A summary as blocks, which are chosen and worded once. A terminal and Markdown both draw these."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from whyidle.reports.text import WIDTH, as_table, printable, wrap


class Line(NamedTuple):
    """A paragraph. On a terminal, its label is padded to `width`, so that its neighbours line up."""

    text: str
    label: str = ""
    width: int = 0
    indent: int = 0
    is_code: bool = False  # all of it is, and it is never cut


class Answer(NamedTuple):
    text: str
    label: str = ""


class Heading(NamedTuple):
    text: str
    label: str = ""  # such as "1." or "A:"


class Table(NamedTuple):
    header: Sequence[str]  # a header of one cell is a caption
    rows: Sequence[Sequence[str]]
    numbers: range = range(1, 4)  # the columns that are aligned to the right


class Diff(NamedTuple):
    text: str
    changed: list[str]  # the few lines that a terminal shows


Block = Line | Answer | Heading | Table | Diff
Outline = list[list[Block]]  # by section


def as_text(outline: Iterable[list[Block]]) -> str:
    return "\n\n".join(filter(None, ("\n".join(filter(None, map(_draw, section))) for section in outline)))


def _draw(block: Block) -> str:
    if isinstance(block, Diff):
        return "\n".join(f"    {printable(line)}" for line in block.changed)
    if isinstance(block, Table):
        rows = [(f"  {name}", *rest) for name, *rest in block.rows]
        title, *heads = block.header
        if not heads:
            return f"{wrap(title + ':')}\n{as_table(rows[0], rows[1:], WIDTH, block.numbers)}"
        return as_table((f"{title}:", *heads), rows, WIDTH, block.numbers)
    if isinstance(block, Line):
        label = " " * block.indent + (block.label and f"{block.label}: ").ljust(block.width)
        return (
            label + printable(block.text) if block.is_code and not block.indent else wrap(block.text, label)
        )
    return wrap(block.text, block.label and f"{block.label} ")
