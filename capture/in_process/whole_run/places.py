"""Turns samples into places in the user's code, as capture.json has them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...functions import USER, Function, Stack
from .samples import Samples
from .source import cell_of, class_of, text_of

LARGE_SHARE = 0.3  # of the time, for an inner function to be named in place of its caller
MOST_FUNCTIONS, MOST_LINES = 200, 30
_NAMELESS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")  # their line is their caller's too


def place_of(samples: Samples, with_text: bool) -> dict[str, Any] | None:
    """The innermost of the user's functions that holds a large share of the time, and its busiest line."""
    total = samples.total()
    stacks = [(_users(stack), weight) for stack, weight in samples.weights.items()]
    found, depth = None, 0
    while True:
        callees: dict[Function, float] = {}
        own_lines: dict[int, float] = {}
        for stack, weight in stacks:
            if len(stack) > depth:
                callees[stack[depth][0]] = callees.get(stack[depth][0], 0) + weight
            elif stack:
                own_lines[stack[-1][1]] = own_lines.get(stack[-1][1], 0) + weight
        callee = max(callees, key=callees.__getitem__, default=None)
        if callee is None or callees[callee] < max([LARGE_SHARE * total, *own_lines.values()]):
            break
        stacks = [(stack, weight) for stack, weight in stacks if stack[depth:] and stack[depth][0] is callee]
        found, depth = callee, depth + 1
    if found is None or not total:
        return None
    lines: dict[int, float] = {}
    for stack, weight in stacks:
        lines[stack[depth - 1][1]] = lines.get(stack[depth - 1][1], 0) + weight
    line = max(lines, key=lines.__getitem__)
    return {
        "file": found.file,
        "line": line,
        "function": found.name,
        "class": class_of(found),
        "text": text_of(found, line) if with_text else None,
        "cell": cell_of(found),
        "share": round(sum(lines.values()) / total, 2),
    }


def usual_stack(samples: Samples) -> list[str]:
    """Follows the busiest callee for as long as that holds a large share of the time."""
    least = LARGE_SHARE * samples.total()
    path: list[str] = []
    while True:
        depth = len(path)
        callees = samples.split(lambda stack, depth=depth: stack[depth][0] if stack[depth:] else None)  # type: ignore[misc]
        callees.pop(None, None)
        callee = max(callees, key=lambda function: callees[function].total(), default=None)
        if callee is None or callees[callee].total() < least:
            return path
        samples = callees[callee]
        lines: dict[int, float] = {}
        for stack, weight in samples.weights.items():
            lines[stack[depth][1]] = lines.get(stack[depth][1], 0) + weight
        path.append(callee.label(max(lines, key=lines.__getitem__)))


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
