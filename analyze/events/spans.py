"""Nests the host's spans, and gives each its call stack."""

import bisect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from whyidle.analyze.events import frames, intervals, order
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.storage.database import Database

# Kinds that lie below the program's own spans. They nest among themselves first, and then under whatever
# holds their middle, because they come from another clock and may stick out of their op.
LOWER_KINDS = ("api", "os", "overhead")
# Of two spans with the same times, the one of the earlier kind is the caller.
KINDS = ("python", "range", "op", *LOWER_KINDS)


@dataclass(frozen=True, slots=True, eq=False)
class Label:
    name: str
    kind: str
    role: str

    @property
    def frame(self) -> frames.Frame | None:
        return frames.parse(self.name) if self.kind == "python" else None

    @property
    def function(self) -> str | None:
        return frame.function if (frame := self.frame) else None


class Spans:
    """Columns of all spans, by thread and layer and then in time order. SQL sees them as `host_spans`."""

    def __init__(self, db: Database) -> None:
        self.labels = db.rows(Label, "events/valid.labels")
        kinds = [label.kind for label in self.labels]
        kind_of = np.array([KINDS.index(kind) for kind in kinds], np.int8)
        columns, self._layer = order.fetch(db, kind_of, np.isin(kinds, LOWER_KINDS))
        self.thread: Array = columns["thread"]
        self.label: Array = columns["label_id"]
        self.start: Array = columns["start_ns"]
        self.end: Array = columns["end_ns"]
        self._ready: dict[int, tuple[Array, Array]] = {}
        self.parent = np.full(len(self.start), -1, np.int32)
        self.outermost_call = np.arange(len(self.start), dtype=np.int32)
        with ThreadPoolExecutor(db.threads) as pool:  # each thread's spans have rows of their own
            list(pool.map(self._nest, self.thread[intervals.changes(self.thread)].tolist()))
        self.forward = self._forward_ops(columns["link"])
        self.stack, self.example = self._number_stacks()
        columns |= {
            "span_id": np.arange(len(self.start), dtype=np.int32),
            "parent_id": self.parent,
            "stack_id": self.stack,
            "outermost_call": self.outermost_call,
        }
        db.connection.register("host_spans", columns)
        db.connection.register("communicating_stacks", {"stack_id": self.communicating_stacks()})

    def stack_parents(self) -> Array:
        return np.append(self.stack, np.int32(-1))[self.parent[self.example]]

    def communicating_stacks(self) -> Array:
        """The stacks whose innermost op is a collective. Its own copies and casts are ops within it."""
        labels = self.label[self.example]
        is_collective = np.array([label.role == "collective" for label in self.labels], bool)[labels]
        is_op = np.array([label.kind == "op" for label in self.labels], bool)[labels]
        innermost = intervals.nearest(self.stack_parents(), is_op | is_collective)
        return np.flatnonzero(np.append(is_collective, False)[innermost])

    def has(self, role: str) -> bool:
        return any(label.role == role for label in self.labels)

    def where(self, kinds: tuple[str, ...] = (), roles: tuple[str, ...] = ()) -> Array:
        matches = np.array([label.kind in kinds or label.role in roles for label in self.labels], bool)
        return matches[self.label]

    def layers(self, thread: int) -> tuple[slice, slice]:
        first, middle, last = (
            bisect.bisect_left(self._layer, 2 * thread + each, key=int) for each in range(3)
        )
        return slice(first, middle), slice(middle, last)

    def innermost(self, layer: slice, times: Array) -> Array:
        """The innermost span of a layer at each time, or -1."""
        parent = np.maximum(self.parent[layer] - layer.start, -1)
        owner = intervals.innermost(self.start[layer], self.end[layer], parent, times)
        np.add(owner, layer.start, out=owner, where=owner >= 0)
        return owner

    def leaves(self, thread: int) -> tuple[Array, Array]:
        """The times at which a thread's innermost span changes, and that span."""
        if thread in self._ready:
            return self._ready.pop(thread)
        upper, lower = self.layers(thread)
        whole = slice(upper.start, lower.stop)
        times = intervals.boundaries(self.start[whole], self.end[whole])
        span = self.innermost(lower, times[:-1])
        above = span < 0
        span[above] = self.innermost(upper, times[:-1][above])
        return times, span

    def prepare_leaves(self) -> None:
        """Work out ahead those of the two busiest threads, usually the main one and autograd's."""
        for thread in np.argsort(-np.bincount(self.thread))[:2].tolist():
            self._ready[thread] = self.leaves(thread)

    def _nest(self, thread: int) -> None:
        upper, lower = self.layers(thread)
        for layer in (upper, lower):
            parent = intervals.parents(self.end[layer])
            self.parent[layer] = np.where(parent < 0, -1, parent + layer.start)
        is_root = self.parent[lower] < 0
        roots = np.flatnonzero(is_root) + lower.start
        self.outermost_call[lower] = roots[np.cumsum(is_root) - 1]
        self.parent[roots] = self.innermost(
            upper, self.start[roots] + (self.end[roots] - self.start[roots]) // 2
        )

    def _forward_ops(self, sequence: Array) -> dict[str, Array]:
        """Pair each outermost backward op with the last forward op that has its sequence number."""
        is_backward = self.where(roles=("backward",))
        numbered = np.flatnonzero((sequence >= 0) & self.where(kinds=("op",)))
        within = intervals.sum_over_ancestors(self.parent, is_backward.astype(np.int32))
        backward = numbered[is_backward[numbered]]
        # Without a number on the engine's wrapper, as under nsys, the op inside it has one.
        is_inner = (within[backward] == 2) & (sequence[self.parent[backward]] < 0)
        backward = backward[(within[backward] == 1) | is_inner]
        forward = numbered[within[numbered] == 0]
        forward = forward[np.lexsort((self.start[forward], sequence[forward]))]
        if not len(forward):
            return {"backward": forward, "forward": forward}
        match = forward[np.searchsorted(sequence[forward], sequence[backward], "right") - 1]
        found = (sequence[match] == sequence[backward]) & (self.start[match] < self.start[backward])
        return {"backward": backward[found], "forward": match[found]}

    def _number_stacks(self) -> tuple[Array, Array]:
        """Number the distinct call paths, callers first. Returns each span's, and one span of each."""
        depth = intervals.sum_over_ancestors(self.parent, np.ones(len(self.parent), np.int32))
        steps = np.empty(len(depth), np.uint64)
        for part in intervals.batches(len(depth)):
            steps[part] = intervals.scramble(self.label[part].astype(np.int64) << 32 | depth[part])
        path = intervals.sum_over_ancestors(self.parent, steps)
        if len(self.forward["backward"]):  # the same backward op for another module is another place
            steps[self.forward["backward"]] += intervals.scramble(path[self.forward["forward"]])
            path = intervals.sum_over_ancestors(self.parent, steps)
        del steps
        distinct = np.unique(path)
        stack = intervals.last_until(distinct, path)
        example = np.empty(len(distinct), np.int64)
        example[stack] = np.arange(len(stack), dtype=np.int32)
        by_depth = np.argsort(depth[example], kind="stable")
        return np.argsort(by_depth).astype(np.int32)[stack], example[by_depth]
