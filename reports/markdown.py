"""Draws a summary as Markdown, for an issue, a pull request or a CI job's page."""

import re

from whyidle.analyze.results import Caveat
from whyidle.analyze.results.wording import brief
from whyidle.reports.outline import Answer, Block, Diff, Heading, Line, Outline, Table
from whyidle.reports.text import printable

LONGEST_TEXT = 2000

# A word, or code in backticks, with the punctuation around it that means nothing in Markdown.
_WORD = re.compile(
    r"""(?P<before>[("']*) (`(?P<code>[^`]+)` | (?P<word>\S+?)) (?P<after>((?<!\()\))?[.,;:?"']*) (?=\s|$)""",
    re.VERBOSE,
)
_PLAIN = re.compile(r"([^\W_]|['%]|(?<=\w)-|(?<=\d)[.,](?=\d))+|[-+]\d[\d.,]*%?|[-.,;:=]|->")


def code(text: str) -> str:
    """In a code span, nothing becomes markup, a link, an emoji or a mention that notifies someone."""
    text = brief(printable(text), LONGEST_TEXT)
    fence = _fence(text)
    space = " " * (len(fence) > 1)
    return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""


def _fence(text: str) -> str:
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))


def prose(text: str) -> str:
    """A sentence that may hold names from a trace. Any word but a plain one is set as code."""

    def word(found: re.Match[str]) -> str:
        if found["word"] and _PLAIN.fullmatch(found["word"]):
            return found[0]
        return found["before"] + code(found["code"] or found["word"]) + found["after"]

    return _WORD.sub(word, brief(printable(text), LONGEST_TEXT).strip())


def document(title: str, outline: Outline, gate: str, warnings: list[Caveat]) -> str:
    """`title` is Markdown already. A terminal shows the gate and the warnings apart from the summary."""
    first, *rest = outline
    more: list[Block] = [Line(gate), *(Line(warning.message, "Warning") for warning in warnings)]
    blocks = [_draw(block) for section in (first, more, *rest) for block in section]
    return "\n\n".join([f"## whyidle{title}", *filter(None, blocks)]) + "\n"


def _draw(block: Block) -> str:
    if isinstance(block, Answer):
        return f"**Answer:** {prose(block.text)}"
    if isinstance(block, Heading):
        return f"### {prose(f'{block.label} {block.text}')}"
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Diff):
        fence = _fence(block.text).ljust(3, "`")
        return "\n".join([f"{fence}diff", *map(printable, block.text.splitlines()), fence])
    text = (code if block.is_code else prose)(block.text)
    return f"- **{block.label}:** {text}" if block.label else text


def _table(table: Table) -> str:
    columns = range(len(table.rows[0]))
    header = [*table.header, *[""] * (len(columns) - len(table.header))]
    head, *rows = (
        "| " + " | ".join(prose(cell).replace("|", r"\|") for cell in cells) + " |"
        for cells in (header, *table.rows)
    )
    return "\n".join(
        [head, "|" + "|".join("--:" if at in table.numbers else "---" for at in columns) + "|", *rows]
    )
