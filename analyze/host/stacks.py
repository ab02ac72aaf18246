"""The tree of distinct call stacks."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import Label, Spans
from whyidle.analyze.storage.arrays import Array

CALL_CAUSES = {"sync": "sync", "event_sync": "sync", "free": "memory", "memory": "memory"}
# Roles that hold for everything that is called within them.
SCOPES = {"startup": "warmup", "input": "input", "profiler": "profiler"}
MODEL_ROLES = ("module", "optimizer", "backward")


@dataclass(eq=False)
class Stack:
    id: int
    label: Label
    parent: "Stack | None" = None
    forward: "Stack | None" = None  # on a backward op: where its forward op was called
    scope: str | None = None  # a cause that overrides all others
    op: int = -1  # the innermost op or API call
    call_cause: str | None = None  # of the outermost API call
    author: str = ""  # whose Python code runs: framework, foreign, ours, or "" for any other
    in_model: bool = False
    in_collective: bool = False

    def path(self) -> Iterator["Stack"]:
        """This stack, and then each of its callers from the inside out."""
        stack = self
        while stack.parent is not None:
            yield stack
            stack = stack.parent

    @cached_property
    def calls(self) -> list[Label]:
        """The path, outermost first. A backward op continues the path of its forward op's caller."""
        labels = []
        for frame in self.path():
            labels.append(frame.label)
            if frame.forward:
                labels += (
                    [outer.label for outer in frame.parent.path() if outer.op >= 0] if frame.parent else []
                )
                # A range such as "forward" names a phase, which the backward pass is no part of.
                callers = [outer.label for outer in frame.forward.path() if outer.op < 0]
                labels += [label for label in callers if label.kind == "python" or label.role == "module"]
                break
        return [label for label in reversed(labels) if label.role != "ours"]

    @property
    def may_be_waiting(self) -> bool:
        """Whether the thread may just be waiting for another."""
        label = self.label
        if self.scope or self.call_cause or self.in_collective:
            return False
        return label.role == "wait" or (label.kind in ("range", "") and self.op < 0)


class Stacks:
    """Stacks by id, callers before callees. The last, id -1, stands for time with no record."""

    def __init__(self, spans: Spans) -> None:
        self.root = Stack(-1, Label("(no record)", "", ""))
        self.labels = spans.labels
        self.has_ops = any(label.kind == "op" for label in spans.labels)
        self.parent: Array = spans.stack_parents()
        self.label: Array = spans.label[spans.example].astype(np.int32)
        self.all = [self.root] * (len(self.parent) + 1)
        for number, (parent, label) in enumerate(zip(self.parent.tolist(), self.label.tolist(), strict=True)):
            self.all[number] = _call(self.all[parent], spans.labels[label], number)
        self.forward = np.full(len(self.all), -1)  # for a backward op, the stack of its forward op
        self.forward[spans.stack[spans.forward["backward"]]] = spans.stack[spans.forward["forward"]]
        for number in np.flatnonzero(self.forward >= 0).tolist():
            self.all[number].forward = self.all[self.forward[number]]
        self.op = np.array([stack.op for stack in self.all], np.int32)
        self.may_be_waiting = self.mask(lambda stack: stack.may_be_waiting)

    def mask(self, test: Callable[[Stack], bool]) -> Array:
        return np.array([test(stack) for stack in self.all], bool)

    def labelled(self, test: Callable[[Label], object]) -> Array:
        """The stacks whose innermost call passes the test. Much quicker than `mask`."""
        passes = np.array([bool(test(label)) for label in self.labels], bool)
        return np.append(passes[self.label], False)

    def of(self, *roles_or_kinds: str) -> Array:
        return self.labelled(lambda label: label.role in roles_or_kinds or label.kind in roles_or_kinds)

    def named(self, pattern: str) -> Array:
        """The stacks whose innermost call has a name that begins so."""
        return self.labelled(lambda label: re.match(pattern, label.name))

    def under(self, marked: Array) -> Array:
        """The marked stacks, and all that they call."""
        return np.append(intervals.sum_over_ancestors(self.parent, marked[:-1].astype(np.int32)) > 0, False)

    def of_caller(self, values: Array) -> Array:
        """For each stack, its caller's value."""
        return np.asarray(values[np.append(self.parent, -1)])

    def nearest(self, wanted: Array) -> Array:
        """For each stack, the innermost wanted one among itself and its callers, or -1."""
        return intervals.nearest(self.parent, wanted[:-1])

    @cached_property
    def forward_op(self) -> Array:
        """For each stack within a backward op, the stack of its forward op; else -1."""
        return np.asarray(self.forward[self.nearest(self.forward >= 0)])

    def with_backward(self, marked: Array) -> Array:
        """The marked stacks, all that they call, and the backward pass of those ops."""
        inside = self.under(marked)
        return np.asarray(inside | inside[self.forward_op])

    def reaching(self, marked: Array) -> Array:
        """The marked stacks, and all that call them."""
        return np.asarray(self.inclusive(marked.astype(int)) > 0)

    def inclusive(self, own: Array) -> Array:
        """Add each stack's figure to all of its callers'. The last becomes the total."""
        total = own.tolist()
        for number, parent in zip(
            range(len(self.parent) - 1, -1, -1), self.parent[::-1].tolist(), strict=True
        ):
            total[parent] += total[number]
        return np.array(total, np.int64)


def _call(parent: Stack, label: Label, number: int) -> Stack:
    role, kind = label.role, label.kind
    author = parent.author
    if kind == "python" and role not in ("builtin", "wait", "sleep", "io"):
        if role in ("framework", "module", "torch_function", "collective"):
            author = "framework"
        elif role != "library" or author == "ours":  # a helper library works for whoever called it
            author = {"foreign": "foreign", "ours": "ours", "profiler": "ours"}.get(role, "")
        elif author == "framework" and ("/" in label.name or "\\" in label.name):
            author = ""  # but a model's package is not the framework
    # Our hooks pass the program's calls on, but all that is called within our guard is our own work.
    is_our_guard = role == "ours" and label.frame is not None and label.frame.path.endswith("/guard.py")
    return Stack(
        id=number,
        label=label,
        parent=parent,
        scope="profiler" if role == "profiler" or is_our_guard else parent.scope or SCOPES.get(role),
        op=number if kind in ("op", "api") and not parent.call_cause else parent.op,
        call_cause=parent.call_cause or (CALL_CAUSES.get(role, "dispatch") if kind == "api" else None),
        author=author,
        in_model=parent.in_model or role in MODEL_ROLES or (role == "framework" and kind == "range"),
        in_collective=parent.in_collective or role == "collective",
    )
