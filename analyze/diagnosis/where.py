"""A place as the JSON has it, and in a line of words."""

from collections.abc import Callable
from dataclasses import dataclass, field

from whyidle.analyze.diagnosis.names import in_plain_words, is_plumbing
from whyidle.analyze.diagnosis.places import PLACE_SHARE, WHOLE_SHARE, TimeByStack
from whyidle.analyze.events import frames
from whyidle.analyze.events.spans import Label
from whyidle.analyze.results import Place
from whyidle.analyze.results.wording import brief, percent


@dataclass
class Where:
    text: str
    place: Place = field(default_factory=Place)
    time: TimeByStack = field(default_factory=lambda: TimeByStack([]))


def locate(time: TimeByStack, exact_lines: bool = False, names_line: bool = True) -> Where:
    """With `exact_lines`, the trace's own frames have the line that runs, and not the function's first."""
    place = _place_on(time.common_path)
    knows_line = exact_lines
    if (function := time.function) and (frame := function.frame):
        place.file, place.line, place.function = frame.file, frame.line, frame.function
        place.code = function.name
        for call, _ in list(time.lines.seen_in(function))[:1]:
            place.class_name, place.cell = call.class_name, call.cell
        if (line := time.line) and names_line:
            place.line, place.text, knows_line = line.line, line.text, True
            place.code = frames.name_of(frame.file, line.line or 0, frame.qualified)
        elif frame.function == frames.TOP_LEVEL and not exact_lines:
            place.line = None  # it is only where the program was as the profiler started
    text = _line_in_words(place) if knows_line and place.code else ""
    if exact_lines or not text:
        text = _chain(place, time, first=text)
    if names_line and time.share_at_place < WHOLE_SHARE:
        text += f" (for {percent(time.share_at_place, 1)} of it), and other places"
    return Where(text or "no one place that this trace records", place, time)


def _place_on(path: list[Label]) -> Place:
    def last(test: Callable[[Label], bool], among: list[Label]) -> str | None:
        return next((label.name for label in reversed(among) if test(label)), None)

    return Place(
        module=last(lambda label: label.role == "module", path),
        range=last(lambda label: label.kind == "range" and label.role != "module", path),
        op=last(lambda label: label.kind == "op", path[::-1]),
        innermost=last(lambda label: label.kind == "python" and label.role != "builtin", path)
        or last(lambda label: True, path),
        stack=[label.name for label in path],
    )


def _line_in_words(place: Place) -> str:
    """Like "train.py, line 12, in Agent.act: total += loss.item()"."""
    source = f"cell {place.cell}" if place.cell else brief(place.file or "", 60)
    function = ".".join(filter(None, [place.class_name, place.function]))
    inside = "" if place.function == frames.TOP_LEVEL else f", in {function}"
    return f"{source}, line {place.line}{inside}" + (f": {brief(place.text, 100)}" if place.text else "")


def _chain(place: Place, time: TimeByStack, first: str) -> str:
    """A chain of calls that begins with the user's own, since that is what they can change."""
    named = {place.code, place.module, place.range, place.op}
    if not place.op and not place.module:
        named |= {place.innermost, *place.stack[-1:]}
    chain = [name for name in dict.fromkeys(place.stack) if name in named]
    words = [brief(in_plain_words(name)) for name in chain]
    own = chain.index(place.code) if place.code in chain else 0
    if place.code in chain:
        words[own] = brief(first or (f"the top level of {place.file}" if place.line is None else place.code))
    text = " > ".join(words[own:]) + (f", within {' > '.join(words[:own])}" if own else "")

    def is_telling(top: list[tuple[str, int]]) -> bool:
        return sum(ns for _, ns in top) >= PLACE_SHARE / 2 * time.total > 0

    if not place.code and is_telling(callers := time.top(lambda label: label.role == "user")):
        text += f"{'; ' if text else ''}from {time.listed(callers[:2])}"
    if time.common_path and time.common_path[0].kind == "os":
        text += " (the trace does not record its caller)"
    top = time.top(lambda label: label.kind != "os" and not is_plumbing(label), outermost=True)
    return text or (f"spread out; most in {time.listed(top)}" if is_telling(top) else "")
