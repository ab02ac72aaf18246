"""From a function to its line. A trace has only where each function begins; a capture's samples have more."""

import re

from whyidle.analyze.diagnosis.places import TimeByStack, function_of
from whyidle.analyze.readers.whole_run import Function, Line, SampledPlace
from whyidle.analyze.results import Place
from whyidle.analyze.wording import brief

# An operator, such as `x[mask]`, leaves no name to look for. Its line must then have this share of the
# samples.
CLEAR_SHARE = 0.7
MODULE_CALLS = ("__call__", "_call_impl", "_wrapped_call_impl")


def add_line(place: Place, time: TimeByStack, functions: list[Function]) -> bool:
    """Put in the line that runs, if the samples say which."""
    namesakes = [each for each in functions if (each.file, each.function) == (place.file, place.function)]
    # Methods of one name in one file differ in their first line. A generator's frame has no fixed one.
    function = next((each for each in namesakes if each.frame == place.code), None)
    function = function or (namesakes[0] if len(namesakes) == 1 else None)
    if function is None or place.code is None:
        return False
    place.class_name, place.cell = function.class_name, _text(function.cell)
    callee = time.callee_of(place.code)
    if callee is None or (line := _line_that_calls(function.lines, callee)) is None:
        return False
    place.line, place.text = line.line, line.text
    return True


def _line_that_calls(lines: list[Line], callee: str) -> Line | None:
    """`callee` is what the function was inside for most of the time, or empty if nothing."""
    lines = sorted(lines, key=lambda line: -line.samples)
    if not callee:
        return next((line for line in lines if line.calls is None), lines[0] if lines else None)
    if "): " in callee:
        return next((line for line in lines if line.calls == function_of(callee)), None)
    if callee.startswith("nn.Module: "):
        return next((line for line in lines if line.calls in MODULE_CALLS), None)
    own = [line for line in lines if line.calls is None]
    if builtin := re.match(r"<built-in \w+ (\w+)", callee):
        named = [line for line in own if re.search(rf"\b{builtin[1]}\b", line.text or "")]
        if named or any(line.text for line in own):
            return next(iter(named), None)
    return own[0] if own and own[0].samples >= CLEAR_SHARE * sum(line.samples for line in own) else None


def from_samples(sampled: SampledPlace, stack: list[str]) -> Place:
    return Place(
        code=f"{sampled.file}({sampled.line}): {sampled.function}",
        innermost=stack[-1] if stack else None,
        stack=stack,
        file=sampled.file,
        line=sampled.line,
        function=sampled.function,
        class_name=sampled.class_name,
        text=sampled.text,
        cell=_text(sampled.cell),
    )


def describe(place: Place) -> str:
    """Like "train.py, line 12, in Agent.act: total += loss.item()"."""
    source = f"cell {place.cell}" if place.cell else brief(place.file or "", 60)
    function = ".".join(filter(None, [place.class_name, place.function]))
    inside = "" if place.function == "<module>" else f", in {function}"
    return f"{source}, line {place.line}{inside}" + (
        f": {brief(place.text.strip(), 100)}" if place.text else ""
    )


def _text(cell: str | int | None) -> str | None:
    return None if cell is None else str(cell)
