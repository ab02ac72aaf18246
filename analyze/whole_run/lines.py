"""Which lines of the user's functions run. A trace has only the line at which each function begins."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from whyidle.analyze.events.frames import Frame
from whyidle.analyze.events.spans import Label
from whyidle.analyze.whole_run.samples import Call, SampledStack

# An operator, such as `x[mask]`, leaves no name to look for in the source. Its line is known only if that
# line has this share of the samples.
CLEAR_SHARE = 0.7
MODULE_CALLS = ("__call__", "_call_impl", "_wrapped_call_impl")

Seen = Counter[tuple[Call, Frame | None]]  # the time by line, and by the Python function that the line was in


@dataclass
class Lines:
    by_function: dict[str, Seen] = field(default_factory=dict)  # by the function's name in a trace

    @classmethod
    def of(cls, stacks: Iterable[tuple[SampledStack, float]]) -> "Lines":
        totals: Counter[SampledStack] = Counter()
        for stack, ns in stacks:
            totals[stack] += round(ns)
        by_function: dict[str, Seen] = defaultdict(Counter)
        for stack, ns in totals.items():
            callees = [call.frame for call in stack[1:]]
            for call, callee in zip(stack, [*callees, None], strict=False):
                if call.label.role == "user" and call.line is not None:
                    by_function[call.label.name][call, callee] += ns
        return cls(dict(by_function))

    def keeping(self, test: Callable[[Call], bool]) -> "Lines":
        return Lines(
            {
                name: Counter({(call, callee): ns for (call, callee), ns in seen.items() if test(call)})
                for name, seen in self.by_function.items()
            }
        )

    def seen_in(self, function: Label) -> Seen:
        """torch names a generator by the line at which it resumed, so its file and its name have to do."""
        if function.name in self.by_function or not (frame := function.frame):
            return self.by_function.get(function.name, Counter())
        namesakes = [
            seen
            for seen in self.by_function.values()
            if any((call.frame.file, call.frame.function) == (frame.file, frame.function) for call, _ in seen)
        ]
        return namesakes[0] if len(namesakes) == 1 else Counter()


def shares_by_line(seen: Seen, callee: Label | None) -> dict[Call, float]:
    """How a function's time inside `callee`, or else in its own code, is spread over its lines."""

    def inside(test: Callable[[Frame | None], object]) -> Counter[Call]:
        times: Counter[Call] = Counter()
        for (call, called), ns in seen.items():
            times[call] += ns * bool(test(called))
        return +times

    lines = inside(lambda called: called is None)
    if callee is None:
        lines = lines or inside(lambda _: True)
    elif frame := callee.frame:  # many decorators call their function `wrapper`, so the file must agree too
        lines = inside(lambda called: called and called.function == frame.function and _is_in(called, frame))
    elif callee.role == "module":
        lines = inside(lambda called: called and called.function in MODULE_CALLS)
    elif (builtin := re.match(r"<built-in \w+ (\w+)", callee.name)) and any(call.text for call, _ in seen):
        # A built-in function may run Python code in turn, as `sum` runs a generator.
        lines = _that_name(builtin[1], lines) or _that_name(builtin[1], inside(lambda _: True))
    elif max(lines.values(), default=0) < CLEAR_SHARE * lines.total():
        return {}
    return {call: ns / lines.total() for call, ns in lines.items()}


def _that_name(word: str, lines: Counter[Call]) -> Counter[Call]:
    return Counter({call: ns for call, ns in lines.items() if re.search(rf"\b{word}\b", call.text or "")})


def _is_in(sampled: Frame, traced: Frame) -> bool:
    """A profiler may leave out some folders, and a capture of format 2 has no callee's file."""
    return sampled.path.endswith(traced.path) or traced.path.endswith(sampled.path)
