"""Names the place in the program that holds most of some time. Traces and samples go by this one rule."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whyidle.analyze.diagnosis.names import in_plain_words, is_named_function, is_plumbing
from whyidle.analyze.events.frames import TOP_LEVEL
from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import Stack, Stacks
from whyidle.analyze.results.wording import brief, percent
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run.lines import Lines, shares_by_line
from whyidle.analyze.whole_run.samples import Call, SampledStack

# A call, or a line, is named while it holds this much of the time.
PLACE_SHARE = 0.4
# A place that holds this much of the time stands for all of it.
WHOLE_SHARE = 0.85
MAX_PLACES = 3
# Beside the costliest name, one with less of the time than this is not worth the reading.
RUNNER_UP_SHARE = 0.05
# The rest of a long tail cannot change which names hold a large share.
MAX_STACKS = 3000


class Path(NamedTuple):
    calls: list[Label]  # outermost first
    ns: int
    stack: Stack | None = None  # of the trace


def _is_op_or_range(label: Label) -> bool:
    return label.kind in ("op", "range") and label.role != "step"


@dataclass
class TimeByStack:
    """Some time, spread over call stacks."""

    paths: list[Path]
    lines: Lines = field(default_factory=Lines)

    @classmethod
    def of(cls, stacks: Stacks, weights: Array, lines: Lines) -> "TimeByStack":
        heaviest = [i for i in np.argsort(-weights, kind="stable")[:MAX_STACKS].tolist() if weights[i] > 0]
        return cls([Path(stacks.all[i].calls, int(weights[i]), stacks.all[i]) for i in heaviest], lines)

    @classmethod
    def of_samples(cls, stacks: Counter[SampledStack]) -> "TimeByStack":
        paths = [Path([call.label for call in stack], ns) for stack, ns in stacks.most_common(MAX_STACKS)]
        return cls(paths, Lines.of(stacks.items()))

    @cached_property
    def total(self) -> int:
        return sum(path.ns for path in self.paths)

    def share(self, test: Callable[[Label], bool]) -> float:
        """How much of the time is within a call that passes the test."""
        return sum(path.ns for path in self.paths if any(map(test, path.calls))) / max(self.total, 1)

    def mostly(self, test: Callable[[Label], bool]) -> bool:
        return self.share(test) > 0.5

    def top(self, test: Callable[[Label], bool], outermost: bool = False) -> list[tuple[str, int]]:
        """The time by the innermost, or outermost, call that passes the test."""
        totals: Counter[str] = Counter()
        for calls, ns, _ in self.paths:
            if label := next(filter(test, calls if outermost else reversed(calls)), None):
                totals[label.name] += ns
        top = totals.most_common(3)
        return top[:1] + [(name, ns) for name, ns in top[1:] if ns >= RUNNER_UP_SHARE * self.total]

    def listed(self, top: list[tuple[str, int]]) -> str:
        return ", ".join(f"{brief(in_plain_words(name), 70)} ({percent(ns, self.total)})" for name, ns in top)

    @cached_property
    def common_path(self) -> list[Label]:
        """The calls that each hold a large share of the time."""
        within: Counter[Label] = Counter()
        for calls, ns, _ in self.paths:
            for label in set(calls):
                within[label] += ns
        enough = PLACE_SHARE * self.total
        large = {label for label, ns in within.items() if ns >= enough and not is_plumbing(label)}
        # Every op has its launch, so a launch is a place only where no op or range is known.
        if any(label.role == "launch" for label in large) and self.mostly(_is_op_or_range):
            large = {label for label in large if label.role != "launch"}
        distinct: Counter[tuple[Label, ...]] = Counter()
        for calls, ns, _ in self.paths:
            distinct[tuple(filter(large.__contains__, calls))] += ns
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

    @cached_property
    def function(self) -> Label | None:
        """The innermost of the user's functions on the common path."""
        own = [label for label in self.common_path if label.role == "user" and label.frame]
        return next(filter(is_named_function, reversed(own)), own[-1] if own else None)

    @cached_property
    def _lines_of_paths(self) -> list[dict[Call, float]]:
        """For each path, how its time is spread over the lines of that function, as far as samples say."""
        function = self.function
        if function is None or not (seen := self.lines.seen_in(function)):
            return [{} for _ in self.paths]
        by_callee: dict[Label | None, dict[Call, float]] = {}
        found = []
        for path in self.paths:
            inwards = [None, *(label for label in reversed(path.calls) if label.kind != "range")]
            callee = inwards[inwards.index(function) - 1] if function in inwards else None
            if callee not in by_callee:
                by_callee[callee] = shares_by_line(seen, callee)
            found.append(by_callee[callee] if function in inwards else {})
        return found

    @cached_property
    def line(self) -> Call | None:
        times: Counter[Call] = Counter()
        for path, shares in zip(self.paths, self._lines_of_paths, strict=True):
            times.update({call: round(share * path.ns) for call, share in shares.items()})
        # A script's top level is no place to look for, so its heaviest line is named however little it holds.
        is_script = self.function is not None and self.function.function == TOP_LEVEL
        least = 1 if is_script else PLACE_SHARE * self.total
        return next((call for call, ns in times.most_common(1) if ns >= least), None)

    def _at_place(self) -> list[int]:
        """For each path, its time at the line, or else in the function."""
        if line := self.line:
            return [
                round(path.ns * of.get(line, 0))
                for path, of in zip(self.paths, self._lines_of_paths, strict=True)
            ]
        return [path.ns * (self.function is None or self.function in path.calls) for path in self.paths]

    @cached_property
    def share_at_place(self) -> float:
        return sum(self._at_place()) / self.total if self.total else 1

    def by_place(self, whole_share: float = WHOLE_SHARE) -> Iterator["TimeByStack"]:
        """The time in pieces, each of which has one place. What is left after a few of them is left out."""
        rest = self
        for _ in range(MAX_PLACES):
            if rest.share_at_place >= whole_share:
                yield rest
                return
            here, rest = rest._split()
            yield here

    def _split(self) -> tuple["TimeByStack", "TimeByStack"]:
        pairs = list(zip(self.paths, self._at_place(), strict=True))
        here = TimeByStack([path._replace(ns=ns) for path, ns in pairs if ns], self.lines)
        rest = TimeByStack([path._replace(ns=path.ns - ns) for path, ns in pairs if ns < path.ns], self.lines)
        if line := self.line:
            here.lines = self.lines.keeping(lambda call: call == line or call.label is not line.label)
            rest.lines = self.lines.keeping(lambda call: call != line)
        return here, rest
