"""The tree of distinct call stacks, and what time spent at the top of each means."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from whyidle.analyze import intervals, thresholds
from whyidle.analyze.database import Array
from whyidle.analyze.spans import Label, Spans

CAUSES = (
    "input",
    "dispatch",
    "host_code",
    "sync",
    "transfer",
    "memory",
    "communication",
    "warmup",
    "launch_latency",
    "device_wait",
    "profiler",
    "unknown",
)
CAUSE = {cause: code for code, cause in enumerate(CAUSES)}
BUSY_PARTS = ("compute", "copy", "collective")
CALL_CAUSES = {"sync": "sync", "event_sync": "sync", "free": "memory", "memory": "memory"}
# Roles that hold for everything that is called within them.
SCOPES = {"startup": "warmup", "input": "input", "profiler": "profiler"}
MODEL_ROLES = ("module", "optimizer", "backward")


@dataclass(slots=True, eq=False)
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
        """From here outwards."""
        stack = self
        while stack.parent is not None:
            yield stack
            stack = stack.parent

    @property
    def is_vacant(self) -> bool:
        """Whether the thread may just be waiting for another."""
        label = self.label
        if self.scope or self.call_cause or self.in_collective:
            return False
        return label.role == "wait" or (label.kind in ("range", "") and self.op < 0)


class Stacks:
    """Stacks by id, callers before callees. The last, id -1, stands for time with no record."""

    def __init__(self, spans: Spans, has_device: bool) -> None:
        self.root = Stack(-1, Label("(no record)", "", ""))
        self.has_device = has_device
        self.has_ops = any(label.kind == "op" for label in spans.labels)
        self._has_calls = self.has_ops or any(label.kind == "api" for label in spans.labels)
        self.parent: Array = np.append(spans.stack, np.int32(-1))[spans.parent[spans.example]]
        self.label: Array = spans.label[spans.example]
        self.all = [self.root] * (len(self.parent) + 1)
        for number, (parent, label) in enumerate(zip(self.parent.tolist(), self.label.tolist(), strict=True)):
            self.all[number] = _call(self.all[parent], spans.labels[label], number)
        forward = np.full(len(self.parent), -1)
        forward[spans.stack[spans.forward["backward"]]] = spans.stack[spans.forward["forward"]]
        for number in np.flatnonzero(forward >= 0).tolist():
            self.all[number].forward = self.all[forward[number]]
        self._calls = {(stack.parent, stack.label.role) for stack in self.all if stack.label.kind == "api"}
        calls_ops = self.inclusive(self.mask(lambda stack: stack.label.kind in ("op", "api")).astype(int)) > 0
        self._op_free = self.within(
            lambda s: (
                s.label.role in ("user", "library") and not s.author and s.op < 0 and not calls_ops[s.id]
            )
        )
        size = len(self.all)
        long_calls = np.bincount(spans.stack[spans.end - spans.start > thresholds.CPU_OP_NS], minlength=size)
        self._seldom_long = long_calls < thresholds.RARE_STALL_SHARE * np.bincount(
            spans.stack, minlength=size
        )
        # The framework's frames next to a long stretch of other code are no part of it.
        self.by_own_length = self.mask(
            lambda s: s.author == "framework" and s.label.kind == "python" and not s.in_collective
        )
        rules = np.array([self._rule(stack) for stack in self.all])
        self.short_cause, self.long_cause = rules[:, :2].T.astype(np.int8)
        self.patience = rules[:, 2]
        self.op = np.array([stack.op for stack in self.all], np.int32)
        self.is_vacant = self.mask(lambda stack: stack.is_vacant)

    def mask(self, test: Callable[[Stack], bool]) -> Array:
        return np.array([test(stack) for stack in self.all], bool)

    def within(self, test: Callable[[Stack], bool]) -> Array:
        """The stacks that pass the test, and all that they call."""
        passes = self.mask(test)[:-1].astype(np.int32)
        return np.append(intervals.sum_over_ancestors(self.parent, passes) > 0, False)

    def inclusive(self, own: Array) -> Array:
        """Add each stack's figure to all of its callers'. The last becomes the total."""
        total = own.tolist()
        for number, parent in zip(
            range(len(self.parent) - 1, -1, -1), self.parent[::-1].tolist(), strict=True
        ):
            total[parent] += total[number]
        return np.array(total, np.int64)

    def _rule(self, stack: Stack) -> tuple[int, int, int]:
        """The cause of a short stretch here, the cause of a long one, and the length that divides them."""
        fixed = (
            stack.scope
            or stack.call_cause
            or ("profiler" if stack.author == "ours" and stack.op < 0 else None)
        )
        if fixed == "sync" and stack.in_collective:
            fixed = "communication"
        if fixed:
            return CAUSE[fixed], CAUSE[fixed], 0
        if not self._has_calls:
            return CAUSE["host_code"], CAUSE["host_code"], 0
        kind = stack.label.kind
        if kind == "op" and (stack, "copy") in self._calls:  # converting or packing what it copies
            return CAUSE["dispatch"], CAUSE["transfer"], thresholds.INSIDE_MODEL_NS
        if stack.author == "foreign" or stack.label.role in ("sleep", "io"):
            patience = thresholds.FOREIGN_CALL_NS
        elif self._op_free[stack.id] and self.has_ops:
            patience = thresholds.OP_FREE_CALL_NS
        elif kind == "op" and (stack, "launch") in self._calls:  # choosing a kernel, not computing
            patience = thresholds.FRAMEWORK_NS
        elif kind == "op" and not self.has_device:
            patience = intervals.NEVER if self._seldom_long[stack.id] else thresholds.CPU_OP_NS
        elif self.by_own_length[stack.id]:
            patience = thresholds.FRAMEWORK_NS
        elif stack.in_model or stack.op >= 0 or not self.has_ops:
            patience = thresholds.INSIDE_MODEL_NS
        else:
            patience = thresholds.BETWEEN_OPS_NS
        return CAUSE["dispatch"], CAUSE["communication" if stack.in_collective else "host_code"], patience


def _call(parent: Stack, label: Label, number: int) -> Stack:
    role, kind = label.role, label.kind
    author = parent.author
    if kind == "python" and role not in ("builtin", "wait", "sleep", "io"):
        if role in ("framework", "module", "torch_function", "collective"):
            author = "framework"
        elif role != "library" or author == "ours":  # a helper library works for whoever called it
            author = role if role in ("foreign", "ours") else ""
        elif author == "framework" and "/" in label.name:  # but a model's package is not the framework
            author = ""
    return Stack(
        id=number,
        label=label,
        parent=parent,
        scope="profiler" if role == "profiler" else parent.scope or SCOPES.get(role),
        op=number if kind in ("op", "api") and not parent.call_cause else parent.op,
        call_cause=parent.call_cause or (CALL_CAUSES.get(role, "dispatch") if kind == "api" else None),
        author=author,
        in_model=parent.in_model or role in MODEL_ROLES or (role == "framework" and kind == "range"),
        in_collective=parent.in_collective or role == "collective",
    )
