"""Results as JSON."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from whyidle.analyze.results import Fix, Report, wording

if TYPE_CHECKING:
    from whyidle.trials.results import Trials

BRIEF_BYTES = 9500  # under 10 kB, also with the line ends of Windows
# Each is the longest that a text may be, and the most items in a list. The first that fits is used.
BRIEF_LIMITS = ((2000, 20), (600, 8), (300, 5), (150, 3), (60, 2), (40, 1))


def dumps(result: object) -> str:
    """ASCII only, so that it survives any console and any redirection."""
    return json.dumps(msgspec.to_builtins(result), indent=1)


def brief(report: Report) -> str:
    """The answer alone. Each key means what it does in the whole JSON."""
    return _fitted(
        _only(report, "schema", "trace", "simulated", "verdict")
        | {"window": _only(report.window, "duration_ns", "steps", "step_ns")}
        | _findings_and_warnings(report)
    )


def brief_trials(result: "Trials") -> str:
    of_trial = ("fix", "kept", "outcome", "results", "gain", "reason", "caution", "where", "diff")
    return _fitted(
        _only(result, "schema", "headline", "step_ns", "fixed_step_ns", "gain", "fixed_command", "complete")
        | {
            "trials": [
                _only(each, *of_trial) for each in sorted(result.trials, key=lambda each: not each.kept)
            ]
        }
        | _findings_and_warnings(result)
    )


def _findings_and_warnings(result: "Report | Trials") -> dict[str, Any]:
    findings = [
        _only(each, "id", "title", "summary", "where", "fix", "saving_ns", "share")
        | {"place": _only(each.place, "file", "line", "function"), "fixes": list(map(_fix, each.fixes))}
        for each in result.findings
    ]
    return {"findings": findings, "warnings": [_only(each, "code", "message") for each in result.warnings]}


def _fix(fix: Fix) -> dict[str, Any]:
    place = {"place": _only(fix.place, "file", "line") if fix.place else None}
    return _only(fix, "id", "code", "changes_results", "diff", "command") | place


def _fitted(answer: dict[str, Any]) -> str:
    whole = msgspec.to_builtins(answer)
    for limits in BRIEF_LIMITS:
        cut = _within(whole, *limits)
        if len(text := dumps(cut | {"shortened": cut != whole})) <= BRIEF_BYTES:
            break
    return text


def _only(result: object, *keys: str) -> dict[str, Any]:
    return {key: getattr(result, key) for key in keys}


def _within(value: Any, longest: int, most: int) -> Any:
    if isinstance(value, dict):
        cut = {key: _within(each, longest, most) for key, each in value.items()}
        if diff := value.get("diff"):  # a part of one would be of no use
            cut["diff"] = diff if len(diff) <= 2 * longest else None
        return cut
    if isinstance(value, list):
        return [_within(each, longest, most) for each in value[:most]]
    return wording.brief(value, longest) if isinstance(value, str) else value


def rows(header: Sequence[str], values: Sequence[Sequence[object]]) -> str:
    """An object for each row. JSON has no infinity or NaN, which a division by 0 gives, so they are null."""
    loose = json.dumps([dict(zip(header, row, strict=True)) for row in values], default=str)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=1)
