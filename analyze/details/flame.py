"""Idle time by call stack, as a tree small enough to draw."""

from dataclasses import dataclass

from whyidle.analyze.details.excerpt import Block
from whyidle.analyze.storage.database import Database

MAX_FRAMES = 2500
MAX_DEPTH = 60
BACKWARD = "Backward pass, by the forward code that it belongs to"
NO_STACK = "No call recorded"


@dataclass
class Flame:
    total_ns: int
    rows: list[list[Block]]  # by depth; frames lie side by side within their caller, largest first
    left_out: int  # frames too small or too deep; their time stays in their callers'


@dataclass(slots=True, eq=False)
class _Node:
    depth: int
    ns: int = 0
    filled_ns: int = 0  # where its next callee will start


def build(db: Database, total_ns: int) -> Flame:
    stacks = db.ask("details/details.stacks").fetchall()
    nodes: dict[tuple[_Node, str, str], _Node] = {}  # by caller, kind and name; callers before callees

    def callee(caller: _Node, kind: str, name: str) -> _Node:
        return nodes.setdefault((caller, kind, name), _Node(caller.depth + 1))

    def place(number: int, known: dict[int, _Node]) -> _Node:
        """The node of a stack, given those of some of its callers."""
        path = []
        while number not in known:
            path.append(number)
            number = stacks[number][0]
        node = known[number]
        for number in reversed(path):
            *_, is_plumbing, kind, name = stacks[number]
            node = known[number] = node if is_plumbing else callee(node, kind, name)
        return node

    root = _Node(-1, total_ns)
    placed, forward_places = {-1: root}, {-1: callee(root, "group", BACKWARD)}
    for number, (parent, forward, ns, _, kind, name) in enumerate(stacks):
        if ns:
            if forward >= 0:
                placed[number] = callee(place(forward, forward_places), kind, name)
            # A stack's time includes its callees', so each takes its own from its caller.
            place(number, placed).ns += ns
            place(parent, placed).ns -= ns
    callee(root, "group", NO_STACK).ns = root.ns
    for (caller, _, _), node in reversed(nodes.items()):
        caller.ns += node.ns

    # A caller is at least as long as its callees, so this order lays it out before them.
    longest_first = sorted(
        (each for each in nodes.items() if each[1].ns > 0 and each[1].depth < MAX_DEPTH),
        key=lambda each: (-each[1].ns, each[1].depth),
    )
    rows: list[list[Block]] = [[] for _ in range(MAX_DEPTH)]
    for (caller, kind, name), node in longest_first[:MAX_FRAMES]:
        node.filled_ns = caller.filled_ns
        caller.filled_ns += node.ns
        rows[node.depth].append(Block(node.filled_ns, caller.filled_ns, name, kind))
    return Flame(total_ns, rows, sum(node.ns > 0 for node in nodes.values()) - sum(map(len, rows)))
