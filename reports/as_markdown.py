"""The summaries as Markdown, for an issue, a pull request or a CI job's page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from whyidle.analyze.comparison import Comparison
from whyidle.analyze.results import Caveat, Finding, Report
from whyidle.analyze.results.summary import Summary
from whyidle.analyze.results.wording import brief, duration, percent
from whyidle.reports import compare_terminal, terminal, trials_terminal
from whyidle.reports.text import printable
from whyidle.trials.results import Trials

HEADING = "## whyidle"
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
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * (len(fence) > 1)
    return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""


def prose(text: str) -> str:
    """A sentence that may hold names from a trace. Any word but a plain one is set as code."""

    def word(found: re.Match[str]) -> str:
        if found["word"] and _PLAIN.fullmatch(found["word"]):
            return found[0]
        return found["before"] + code(found["code"] or found["word"]) + found["after"]

    return _WORD.sub(word, brief(printable(text), LONGEST_TEXT).strip())


def of_report(report: Report, gate: str) -> str:
    chosen = Summary(report)
    facts = [("Window", chosen.window), ("Run", chosen.run), ("Pace", chosen.speed)]
    facts += [("Note", note) for note in report.verdict.notes]
    facts += [("Will not help", " ".join(report.verdict.will_not_help))]
    rows = [
        (
            row.title + f" ({row.state})" * (row.state in ("busy", "idle")),
            duration(row.ns),
            percent(row.share, 1),
        )
        for row in chosen.rows
    ]
    blocks = [
        f"{HEADING}: {code(report.trace)}",
        terminal.SIMULATED * report.simulated,
        *_answer(report.verdict.headline, gate, report.warnings),
        _table((f"{chosen.heading}, on {chosen.whose_time}", "time", "share"), rows),
    ]
    for number, finding in enumerate(report.findings, 1):
        blocks += _finding(
            f"{number}. {finding.title}{terminal.gain_in_words(chosen.gain(finding))}", finding
        )
    return _document([*blocks, "### About this recording", _labelled(facts)])


def of_comparison(c: Comparison, gate: str) -> str:
    blocks = [
        f"{HEADING}: {code(c.a.name)} (A) against {code(c.b.name)} (B)",
        compare_terminal.simulated(c),
        *_answer(c.headline, gate, c.warnings),
        *(_table(header, rows) for header, *rows in compare_terminal.tables(c)),
        _labelled(("Note", note.message) for note in c.notes),
    ]
    for letter, side in (("A", c.a), ("B", c.b)):
        blocks += [f"### {letter}: {prose(compare_terminal.about(side))}"]
        blocks += [prose(compare_terminal.verdict_of(side, letter)), _where_and_fix(side.first_finding)]
    if settings := list(compare_terminal.settings(c)):
        blocks += ["### What differs between the machines", "\n".join(f"- {prose(s)}" for s in settings)]
    return _document(blocks)


def of_trials(result: Trials) -> str:
    rows = [
        (
            trial.title,
            trial.status,
            trials_terminal.gain(trial),
            " ".join(trials_terminal.details(trial)),
        )
        for trial in result.trials
    ]
    blocks = [
        f"{HEADING} try: {code(brief(result.command, 120))}",
        *_answer(result.headline, "", result.warnings),
        _table(("fix", "outcome", "gain", "details"), rows, numbers=range(2, 3)),
        _labelled(("Note", note) for note in trials_terminal.notes(result)),
        f"Run it as: {code(result.fixed_command)}" if result.fixed_command else "",
        *(_fenced_diff(trial.diff) for trial in result.trials if trial.kept and trial.diff),
    ]
    for finding in result.findings[: trials_terminal.MOST_FINDINGS]:
        blocks += _finding(f"Left to change by hand. {trials_terminal.left(finding)}", finding)
    return _document(blocks)


def _fenced_diff(diff: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", diff))]) + "`"
    return "\n".join([f"{fence}diff", *map(printable, diff.splitlines()), fence])


def _document(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _answer(headline: str, gate: str, warnings: list[Caveat]) -> Iterator[str]:
    yield f"**Answer:** {prose(headline)}"
    yield prose(gate)
    yield _labelled(("Warning", warning.message) for warning in warnings)


def _finding(title: str, finding: Finding) -> list[str]:
    return [f"### {prose(title)}", prose(finding.summary), _where_and_fix(finding)]


def _where_and_fix(finding: Finding | None) -> str:
    if finding is None:
        return ""
    where = f"- **Where:** {code(finding.where)}\n" * bool(finding.where)
    return where + _labelled([("Fix", finding.fix)])


def _labelled(items: Iterable[tuple[str, str | None]]) -> str:
    return "\n".join(f"- **{label}:** {prose(text)}" for label, text in items if text)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: range = range(1, 4)) -> str:
    """The columns at the positions in `numbers` are aligned to the right."""

    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(prose(cell).replace("|", r"\|") for cell in cells) + " |"

    rule = "|" + "|".join("--:" if at in numbers else "---" for at in range(len(header))) + "|"
    return "\n".join([line(header), rule, *map(line, rows)]) if rows else ""
