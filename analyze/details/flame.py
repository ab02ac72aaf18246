"""Idle time by call stack, as a tree small enough to draw."""

import heapq
from dataclasses import dataclass, field

from whyidle.analyze.storage.database import Database

MAX_FRAMES = 2500
MAX_DEPTH = 60
BACKWARD = ("group", "Backward pass, by the forward code that it belongs to")
NO_STACK = ("group", "No call recorded")


@dataclass(frozen=True, slots=True)
class Box:
    depth: int
    offset_ns: int  # frames lie side by side within their caller, largest first
    idle_ns: int
    kind: str  # user, library, module, range, op, call or group
    name: str


@dataclass
class Flame:
    total_ns: int
    frames: list[Box]
    left_out: int  # frames too small or too deep; their time stays in their callers'


@dataclass(slots=True, eq=False)
class _Node:
    caller: "_Node | None"
    ns: int = 0
    callees: dict[tuple[str, str], "_Node"] = field(default_factory=dict)


def build(db: Database, total_ns: int) -> Flame:
    stacks = db.ask("details/details.stacks").fetchall()
    nodes = [_Node(None)]  # callers before callees

    def callee(caller: _Node, label: tuple[str, str]) -> _Node:
        if label not in caller.callees:
            caller.callees[label] = _Node(caller)
            nodes.append(caller.callees[label])
        return caller.callees[label]

    def place(number: int, known: dict[int, _Node]) -> _Node:
        """The node of a stack, given those of some of its callers."""
        path = []
        while number not in known:
            path.append(number)
            number = stacks[number][0]
        node = known[number]
        for number in reversed(path):
            *_, is_plumbing, kind, name = stacks[number]
            node = known[number] = node if is_plumbing else callee(node, (kind, name))
        return node

    root = nodes[0]
    root.ns = total_ns
    placed, forward_places = {-1: root}, {-1: callee(root, BACKWARD)}
    for number, (parent, forward, ns, _, kind, name) in enumerate(stacks):
        if ns:
            if forward >= 0:
                placed[number] = callee(place(forward, forward_places), (kind, name))
            # A stack's time includes its callees', so each takes its own from its caller.
            place(number, placed).ns += ns
            place(parent, placed).ns -= ns
    callee(root, NO_STACK).ns, root.ns = root.ns, 0
    for node in reversed(nodes):
        if node.caller:
            node.caller.ns += node.ns
    frames = _largest(root)
    return Flame(total_ns, frames, sum(node.ns > 0 for node in nodes[1:]) - len(frames))


def _largest(root: _Node) -> list[Box]:
    frames: list[Box] = []
    waiting: list[tuple[int, int, int, tuple[str, str], _Node]] = []

    def open_up(node: _Node, depth: int, offset: int) -> None:
        for label, callee in sorted(node.callees.items(), key=lambda item: (-item[1].ns, item[0])):
            if callee.ns > 0 and depth < MAX_DEPTH:
                heapq.heappush(waiting, (-callee.ns, depth, offset, label, callee))
                offset += callee.ns

    open_up(root, 0, 0)
    while waiting and len(frames) < MAX_FRAMES:
        _, depth, offset, label, node = heapq.heappop(waiting)
        frames.append(Box(depth, offset, node.ns, *label))
        open_up(node, depth + 1, offset)
    return frames
