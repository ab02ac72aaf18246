"""Turns what a capture of format 2 knew of its run into a samples file of format 3.

Format 2 kept no samples, only sums of them: the run's parts, each with one stack, and the lines that ran.
Each such sum becomes one sample. In place of a row of steps, a sample of a part has that part's number.
"""

import itertools
import re
from typing import Any

import msgspec

from whyidle.analyze.events import frames
from whyidle.analyze.readers.samples_file import SamplesFile

Json = dict[str, Any]
# Format 2 did not mask secrets. A line that may hold one is cut where its first string or comment begins.
_MAY_HOLD_SECRET = re.compile(r"""(?i)token|secret|pass|pwd|key|auth|login|cred|://|["'#].{20}""")


def convert(run: Json, functions: list[Json]) -> SamplesFile:
    """Raises ValueError if they are damaged."""
    try:
        sums: list[tuple[float, int | None, list[Json]]] = [
            (line.get("samples", 0), None, _stack_of_line(function, line))
            for function in functions
            for line in function["lines"]
        ]
        for number, part in enumerate(run.get("parts", [])):
            place = part.get("place") or {}
            sums.append((part["ns"] * (place.get("share") or 1), number, _stack_of_part(part, place)))
        numbers = itertools.count()
        content = {
            "functions": [call for _, _, stack in sums for call in stack],
            "stacks": [[(next(numbers), call["line"]) for call in stack] for _, _, stack in sums],
            "samples": [
                (at, round(ns), part, [(at, 0, 1, False, None)], at) for at, (ns, part, _) in enumerate(sums)
            ],
        }
    except (TypeError, KeyError, AttributeError, OverflowError) as error:
        raise ValueError(repr(error)) from None
    return msgspec.convert(run | content, SamplesFile)


def _stack_of_line(function: Json, line: Json) -> list[Json]:
    name = function.get("frame") or frames.name_of(function["file"], 0, function["function"])
    callees = [_call(frames.name_of("", 0, line["calls"]), {})] if line.get("calls") else []
    return [_call(name, function | line), *callees]


def _stack_of_part(part: Json, place: Json) -> list[Json]:
    """The part's usual stack, with its place in it. In these names, the line is the one that runs."""
    own = (place.get("file"), place.get("function"))
    parsed = list(filter(None, map(frames.parse, part.get("stack") or [])))
    stack = [_call(frames.name_of(frame.file, frame.line, frame.function), {}) for frame in parsed]
    if place:
        at = next((at for at, frame in enumerate(parsed) if (frame.file, frame.function) == own), len(stack))
        name = frames.name_of(place["file"], place.get("line") or 0, place["function"])
        stack[at : at + 1] = [_call(name, place)]
    return stack


def _call(name: str, known: Json) -> Json:
    line = known.get("line")
    if (text := known.get("text")) and _MAY_HOLD_SECRET.search(text):
        text = re.sub(r"""(["'#]).*""", r"\1***", text)
    return known | {"name": name, "line": line, "text": {} if line is None else {line: text}}
