"""Names the place in the program that holds most of some time."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import Stack, Stacks
from whyidle.analyze.results import Place
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.wording import brief, percent

# A place is named while it holds this much of the time.
PLACE_SHARE = 0.4
# Beside the costliest name, one with less of the time than this is not worth the reading.
RUNNER_UP_SHARE = 0.05

# The rest of a long tail cannot change which names hold a large share.
MAX_STACKS = 3000
FRAME = re.compile(r"(?P<file>.*)\((?P<line>\d{1,9})\): (?:.*\.)?(?P<function>.+)")
FRAMEWORK_BUILTIN = re.compile(
    r" of (torch\.|pybind11_builtins\.|(Tensor|type) object)|^<built-in \w+ (_cuda_|_\w*torch_)"
)
# Names that a framework gives its own ranges, and what a user would call them.
PLAIN_WORDS = {
    r"enumerate\(DataLoader\).*": "the loop over the DataLoader",
    r"enumerate\(DataPipe\).*": "the loop over the DataPipe",
    r"whyidle\.input\b.*": "data loading",
    r"Optimizer\.\w+#(\w+\.\w+)": r"\1",
    r"autograd::engine::evaluate_function: (?:\w+::)*(.+)": r"the backward pass's \1",
    r"## Call CompiledFxGraph \w+ ##": "a compiled graph",
}


def in_plain_words(name: str) -> str:
    for pattern, words in PLAIN_WORDS.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(words)
    return name


def _path(stack: Stack) -> list[Label]:
    """Outermost first. A backward op continues the path of its forward op's caller."""
    labels = []
    for frame in stack.path():
        labels.append(frame.label)
        if frame.forward:
            labels += [outer.label for outer in frame.parent.path() if outer.op >= 0] if frame.parent else []
            labels += [
                outer.label for outer in frame.forward.path() if outer.op < 0 and _is_code(outer.label)
            ]
            break
    return [label for label in reversed(labels) if label.role != "ours"]


def _is_code(label: Label) -> bool:
    """A range such as "forward" names a phase, which the backward pass is no part of."""
    return label.kind == "python" or label.role == "module"


def _is_plumbing(label: Label) -> bool:
    """The framework's own Python frames are never the place to change."""
    if label.kind != "python":
        return False
    is_builtin = label.name.startswith("<built-in")
    return (
        label.role == "framework"
        or (label.role == "wait" and not is_builtin)
        or (is_builtin and FRAMEWORK_BUILTIN.search(label.name) is not None)
    )


def function_of(name: str) -> str:
    """`step`, of `train.py(12): step`."""
    return name.rpartition("): ")[2]


def is_library_frame(label: Label, file: str, function: str | None = None) -> bool:
    """Whether it is a frame of that file, whose path ends so, and not of a user's file of the same name."""
    frame = FRAME.fullmatch(label.name.replace("\\", "/")) if label.role != "user" else None
    return (
        frame is not None
        and f"/{frame['file']}".endswith(f"/{file}")
        and function in (None, frame["function"])
    )


def is_named_function(label: Label) -> bool:
    """A function of the user's, and not a script's top level, a lambda or a comprehension."""
    return label.role == "user" and not label.name.endswith(">")


def _tidy(name: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", name)


def _from_own_code(texts: list[str], names: list[str], code: str | None) -> str:
    """A chain of calls that begins with the user's own, since that is what they can change."""
    words = [brief(in_plain_words(text)) for text in texts]
    first = names.index(code) if code in names else 0
    around = f", within {' > '.join(words[:first])}" if first else ""
    return " > ".join(words[first:]) + around


@dataclass
class TimeByStack:
    """Some time, spread over call stacks."""

    paths: list[tuple[list[Label], int]]
    total: int
    heaviest: Stack | None = None

    @classmethod
    def of(cls, stacks: Stacks, weights: Array) -> "TimeByStack":
        heaviest = [i for i in np.argsort(-weights, kind="stable")[:MAX_STACKS].tolist() if weights[i] > 0]
        paths = [(_path(stacks.all[i]), int(weights[i])) for i in heaviest]
        return cls(paths, sum(weight for _, weight in paths), stacks.all[heaviest[0]] if heaviest else None)

    def share(self, test: Callable[[Label], bool]) -> float:
        """How much of the time is within a span that passes the test."""
        return sum(weight for path, weight in self.paths if any(map(test, path))) / max(self.total, 1)

    def top(self, test: Callable[[Label], bool], outermost: bool = False) -> list[tuple[str, int]]:
        """The time by the innermost, or outermost, span that passes the test."""
        totals: Counter[str] = Counter()
        for path, weight in self.paths:
            if label := next(filter(test, path if outermost else reversed(path)), None):
                totals[_tidy(label.name)] += weight
        top = totals.most_common(3)
        return top[:1] + [(name, ns) for name, ns in top[1:] if ns >= RUNNER_UP_SHARE * self.total]

    def mostly(self, test: Callable[[Label], bool]) -> bool:
        return self.share(test) > 0.5

    def listed(self, top: list[tuple[str, int]]) -> str:
        return ", ".join(f"{brief(in_plain_words(name), 70)} ({percent(ns, self.total)})" for name, ns in top)

    def callee_of(self, name: str) -> str | None:
        """What the function of this name is mostly inside: "" for its own code, None for no one thing."""
        callees: Counter[str] = Counter()
        for path, weight in self.paths:
            names = [_tidy(label.name) for label in reversed(path) if label.kind != "range"]
            if name in names:
                at = names.index(name)
                callees[names[at - 1] if at else ""] += weight
        return next((callee for callee, ns in callees.most_common(1) if ns >= PLACE_SHARE * self.total), None)

    @cached_property
    def common_path(self) -> list[Label]:
        """The calls that each hold a large share of the time."""
        within: Counter[Label] = Counter()
        for whole, weight in self.paths:
            for label in set(whole):
                within[label] += weight
        enough = PLACE_SHARE * self.total
        large = {label for label, ns in within.items() if ns >= enough and not _is_plumbing(label)}
        distinct: Counter[tuple[Label, ...]] = Counter()
        for whole, weight in self.paths:
            distinct[tuple(label for label in whole if label in large)] += weight
        paths = list(distinct.items())
        common: list[Label] = []
        while paths := [(path, weight) for path, weight in paths if len(path) > len(common)]:
            following: Counter[Label] = Counter()
            for path, weight in paths:
                following[path[len(common)]] += weight
            [(label, ns)] = following.most_common(1)
            if common and ns < enough:
                break
            paths = [(path, weight) for path, weight in paths if path[len(common)] is label]
            common.append(label)
        return common

    def place(self, exact_lines: bool = False) -> tuple[Place, str]:
        """The place, and the same in a line.

        Unless the trace has `exact_lines`, a top level's line is only where it was as the profiler started.
        """
        path = self.common_path

        def last(test: Callable[[Label], bool], among: list[Label]) -> str | None:
            return next((_tidy(label.name) for label in reversed(among) if test(label)), None)

        def telling(top: list[tuple[str, int]]) -> bool:
            return sum(ns for _, ns in top) >= PLACE_SHARE / 2 * self.total > 0

        place = Place(
            code=last(is_named_function, path) or last(lambda label: label.role == "user", path),
            module=last(lambda label: label.role == "module", path),
            range=last(lambda label: label.kind == "range" and label.role != "module", path),
            op=last(lambda label: label.kind == "op", path[::-1]),
            innermost=last(lambda label: label.kind == "python" and label.role != "builtin", path)
            or last(lambda label: True, path),
            stack=[_tidy(label.name) for label in path],
        )
        shown = {}
        if frame := FRAME.fullmatch(place.code or ""):
            place.file, place.line, place.function = frame["file"], int(frame["line"]), frame["function"]
            if place.function == "<module>" and not exact_lines:
                place.line, shown = None, {place.code: f"the top level of {place.file}"}
            elif exact_lines:
                inside = "" if place.function == "<module>" else f", in {place.function}"
                shown = {place.code: f"{place.file}, line {place.line}{inside}"}
        named = {place.code, place.module, place.range, place.op}
        if not place.op and not place.module:
            named |= {place.innermost, *place.stack[-1:]}
        chain = [name for name in dict.fromkeys(place.stack) if name in named]
        line = _from_own_code([shown.get(name, name) for name in chain], chain, place.code)
        if not place.code and telling(callers := self.top(lambda label: label.role == "user")):
            line += f"{'; ' if line else ''}from {self.listed(callers[:2])}"
        if path and path[0].kind == "os":
            line += " (the trace does not record its caller)"
        top = self.top(lambda label: label.kind != "os" and not _is_plumbing(label), outermost=True)
        if not line and telling(top):
            line = f"spread out; most in {self.listed(top)}"
        return place, line or "no one place that this trace records"
