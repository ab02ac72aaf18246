"""The summary that `whyidle try` prints. Its page and its Markdown use the same words."""

import re
from collections.abc import Iterator

from whyidle.analyze.results import Finding
from whyidle.analyze.results.wording import brief, count, duration, listing, percent
from whyidle.reports.text import printable, wrap
from whyidle.trials.results import Trial, Trials
from whyidle.trials.wording import interval

MOST_FINDINGS = 2
MOST_DIFF_LINES = 12


def summary(result: Trials) -> str:
    lines = [wrap(result.headline)]
    titles = [brief(printable(trial.title), 30) for trial in result.trials]
    for title, trial in zip(titles, result.trials, strict=True):
        label = f"  {trial.status:<10}{title:<{max(map(len, titles))}}{gain(trial):>6}  "
        for text in details(trial):
            lines.append(wrap(text, label))
            label = " " * len(label)
        lines += [f"    {printable(line)}" for line in changed_lines(trial)]
    lines += [f"Run it as: {printable(result.fixed_command)}"] if result.fixed_command else []
    lines += [wrap(note, "Note: ") for note in notes(result)]
    if result.findings:
        lines.append("\nLeft to change by hand:")
    for finding in result.findings[:MOST_FINDINGS]:
        lines.append(wrap(left(finding), "- "))
        lines += [wrap(brief(finding.where, 180), "  Where: ")] * bool(finding.where)
        lines.append(wrap(finding.fix, "  Fix:   "))
    return "\n".join(lines)


def left(finding: Finding) -> str:
    return f"{finding.title}: could save {percent(finding.share, 1)} of what is left"


def gain(trial: Trial) -> str:
    return "" if trial.gain is None else f"{round(100 * trial.gain)}%"


def details(trial: Trial) -> Iterator[str]:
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


def changed_lines(trial: Trial) -> list[str]:
    """Those of a kept fix. The user knows an edit of their own."""
    lines = trial.diff.splitlines() if trial.kept and trial.fix != "edit" else []
    changed = [f"{line[0]} {line[1:].strip()}" for line in lines if re.match(r"(?!--- |\+\+\+ )[-+]", line)]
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
