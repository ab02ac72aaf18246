"""Turns samples into places in the user's code, as capture.json has them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...functions import Function, Stack
from ...owners import USER
from .samples import Key, Samples
from .source import cell_of, class_of, text_of

LARGE_SHARE = 0.3  # of the time, for an inner function to be named in place of its caller
MOST_FUNCTIONS, MOST_LINES = 200, 30
_NAMELESS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")  # their line is their caller's too


def place_of(samples: Samples, with_text: bool) -> dict[str, Any] | None:
    """The innermost of the user's functions that holds a large share of the time, and its busiest line."""
    users = Samples()
    for stack, weight in samples.weights.items():
        users.add(_users(stack), weight)
    path = _busiest_path(users, follow_line=True)
    if not path:
        return None
    function, line, weight = path[-1]
    return {
        "file": function.file,
        "line": line,
        "function": function.name,
        "class": class_of(function),
        "text": text_of(function, line) if with_text else None,
        "cell": cell_of(function),
        "share": round(weight / samples.total(), 2),
    }


def usual_stack(samples: Samples) -> list[str]:
    return [function.label(line) for function, line, _ in _busiest_path(samples, follow_line=False)]


def _busiest_path(samples: Samples, follow_line: bool) -> list[tuple[Function, int, float]]:
    """Each function with its busiest line and its time, down for as long as that is a large share.

    With `follow_line`, it ends at a function that spends more on a line of its own than in any callee.
    """
    least = LARGE_SHARE * samples.total()
    stacks = list(samples.weights.items())
    path: list[tuple[Function, int, float]] = []
    while True:
        depth = len(path)
        deeper = [(stack, weight) for stack, weight in stacks if len(stack) > depth]
        callee, weight = _heaviest([(stack[depth][0], weight) for stack, weight in deeper])
        if callee is None or weight < least:
            return path
        inside = [(stack, weight) for stack, weight in deeper if stack[depth][0] is callee]
        if follow_line and depth:
            # The line that leads to the callee is no rival to it: that may be a trainer's `fit`.
            leading = {stack[depth - 1][1] for stack, _ in inside}
            own = [(stack[-1][1], weight) for stack, weight in stacks if len(stack) == depth]
            if _heaviest([each for each in own if each[0] not in leading])[1] > weight:
                return path
        line, _ = _heaviest([(stack[depth][1], weight) for stack, weight in inside])
        path.append((callee, line or 0, weight))
        stacks = inside


def _heaviest(weights: list[tuple[Key, float]]) -> tuple[Key | None, float]:
    totals: dict[Key, float] = {}
    for key, weight in weights:
        totals[key] = totals.get(key, 0) + weight
    key_of_most = max(totals, key=totals.__getitem__, default=None)
    return (None, 0) if key_of_most is None or not totals[key_of_most] else (key_of_most, totals[key_of_most])


def running_lines(counts: Samples, with_text: bool) -> list[dict[str, Any]]:
    """For each of the user's functions, the lines that were seen running, busiest first."""
    seen: dict[Function, Counter[tuple[int, Function | None]]] = {}
    for stack, count in counts.weights.items():
        for depth, (function, line) in enumerate(stack):
            if function.owner == USER:
                callee = stack[depth + 1][0] if stack[depth + 1 :] else None
                seen.setdefault(function, Counter())[line, callee] += int(count)
    busiest = sorted(seen, key=lambda function: -sum(seen[function].values()))
    return [
        {
            "frame": function.label(),
            "function": function.name,
            "class": class_of(function),
            "cell": cell_of(function),
            "file": function.file,
            "lines": [
                {
                    "line": line,
                    "text": text_of(function, line) if with_text else None,
                    "samples": count,
                    "calls": callee.name if callee else None,
                    "calls_frame": callee.label() if callee else None,
                }
                for (line, callee), count in seen[function].most_common(MOST_LINES)
            ],
        }
        for function in busiest[:MOST_FUNCTIONS]
    ]


def _users(stack: Stack) -> Stack:
    return tuple(frame for frame in stack if frame[0].owner == USER and frame[0].name not in _NAMELESS)
