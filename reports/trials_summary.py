"""The summary that `whyidle try` prints. Its page uses the same words."""

import re
import textwrap
from collections.abc import Iterator

from whyidle.analyze.results.wording import brief, count, duration, listing, percent
from whyidle.reports import markdown
from whyidle.reports.outline import Answer, Block, Diff, Heading, Line, Outline, as_text
from whyidle.reports.report_summary import where_and_fix
from whyidle.trials.results import Trial, Trials
from whyidle.trials.wording import interval

MOST_FINDINGS = 2
MOST_DIFF_LINES = 12


def text(result: Trials) -> str:
    return as_text(_outline(result))


def as_markdown(result: Trials) -> str:
    title = f" try: {markdown.code(brief(result.command, 120))}"
    return markdown.document(title, _outline(result), "", result.warnings)


def _outline(result: Trials) -> Outline:
    tried: list[Block] = []
    for trial in result.trials:
        gain = "" if trial.gain is None else f", gains {min(round(100 * trial.gain), 99)}%"
        tried.append(Heading(f"{brief(trial.title, 60)}{gain}", f"{trial.status.capitalize()}:"))
        tried += [Line(detail, indent=2) for detail in _details(trial)]
        tried += [Diff(trial.diff, _changed_lines(trial))] if trial.kept and trial.diff else []
    tried += [Line(result.fixed_command, "Run it as", is_code=True)] if result.fixed_command else []
    tried += [Line(note, "Note") for note in notes(result)]
    left: list[Block] = []
    for finding in result.findings[:MOST_FINDINGS]:
        gain = f"could save {percent(finding.share, 1)} of what is left"
        left += [Heading(f"{finding.title}: {gain}", "Left to change by hand."), *where_and_fix(finding)]
    return [[Answer(result.headline)], tried, left]


def _details(trial: Trial) -> Iterator[str]:
    if trial.kept:
        yield listing(trial.where, 3) if trial.where else "in the command"
    elif trial.status in ("failed", "rejected"):
        yield brief(trial.reason, 900)
    else:
        yield f"the gain is within {interval(trial.gain_low or 0, trial.gain_high or 0)}"
    if trial.per_sample:
        yield "Its steps take another number of samples, so this gain is per sample."
    if cost := one_time_cost(trial):
        yield cost
    if trial.kept and trial.caution:
        yield trial.caution


def _changed_lines(trial: Trial) -> list[str]:
    """The user knows an edit of their own, so it has none."""
    lines = trial.diff.splitlines() if trial.fix != "edit" else []
    lines = [line for line in lines if re.match(r"(?!--- |\+\+\+ )[-+]\s*\S", line)]
    code = textwrap.dedent("\n".join(line[1:] for line in lines)).splitlines()
    changed = [f"{line[0]} {text}" for line, text in zip(lines, code, strict=True)]
    return changed[:MOST_DIFF_LINES] + ["..."] * bool(changed[MOST_DIFF_LINES:])


def one_time_cost(trial: Trial) -> str:
    if trial.one_time_ns is None:
        return ""
    payback = f", which {count(trial.payback_steps, 'step')} win back" if trial.payback_steps else ""
    return f"It costs {duration(trial.one_time_ns)} at the start{payback}."


def notes(result: Trials) -> Iterator[str]:
    if not result.complete:
        yield "This was interrupted, so other fixes may be left to try."
    if any(trial.status == "unclear" for trial in result.trials):
        yield "The runs' times vary too much to tell. Try on a quieter machine, or raise --seconds."
    if not result.on_gpu:
        yield "The recording shows no GPU work, so these gains may be the CPU's alone."
