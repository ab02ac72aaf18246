"""The summary that `whyidle try` prints. Its page and its Markdown use the same words."""

from collections.abc import Iterator

from whyidle.analyze.results import Finding
from whyidle.analyze.trials.results import Trial, Trials
from whyidle.analyze.trials.wording import interval
from whyidle.analyze.wording import brief, count, duration, listing, percent
from whyidle.reports.text import printable, wrap

MOST_FINDINGS = 2
GAIN_WORTH_KNOWING = 0.1


def summary(result: Trials, has_patch: bool) -> str:
    lines = [wrap(result.headline)]
    titles = [brief(printable(trial.title), 30) for trial in result.trials]
    for title, trial in zip(titles, result.trials, strict=True):
        label = f"  {status(trial):<10}{title:<{max(map(len, titles))}}{gain(trial):>6}  "
        for text in details(trial, has_patch):
            lines.append(wrap(text, label))
            label = " " * len(label)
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


def status(trial: Trial) -> str:
    if trial.kept or trial.outcome == "failed":
        return "kept" if trial.kept else "failed"
    if trial.results == "different" or trial.outcome == "faster":
        return "rejected"
    if trial.outcome == "slower":
        return "slower"
    return "unclear" if (trial.gain_high or 0) > GAIN_WORTH_KNOWING else "no gain"


def details(trial: Trial, has_patch: bool, quote: str = "") -> Iterator[str]:
    if trial.kept:
        yield f"{listing(trial.where, 3)}  {quote}{trial.code}{quote}".strip()
        if has_patch and not trial.in_patch:
            yield "This one is not in the patch: make the change by hand."
    elif status(trial) in ("failed", "rejected"):
        yield brief(trial.reason, 900)
    else:
        yield f"the gain is within {interval(trial.gain_low or 0, trial.gain_high or 0)}"
    if cost := one_time_cost(trial):
        yield cost
    if trial.kept and trial.caution:
        yield trial.caution


def one_time_cost(trial: Trial) -> str:
    if trial.one_time_ns is None:
        return ""
    payback = f", which {count(trial.payback_steps, 'step')} win back" if trial.payback_steps else ""
    return f"It costs {duration(trial.one_time_ns)} at the start{payback}."


def notes(result: Trials) -> Iterator[str]:
    if not result.complete:
        yield "This was interrupted, so other fixes may be left to try."
    if "unclear" in map(status, result.trials):
        yield "The runs' times vary too much to tell. Try on a quieter machine, or raise --seconds."
    if not result.on_gpu:
        yield "The recording shows no GPU work, so these gains may be the CPU's alone."
