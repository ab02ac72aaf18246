"""Idle time by call stack, as a tree small enough to draw."""

from dataclasses import dataclass

from whyidle.analyze.details.excerpt import Block
from whyidle.analyze.diagnosis.names import is_plumbing
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.storage.database import Database

MAX_FRAMES = 2500
MAX_DEPTH = 60
BACKWARD = "Backward pass, by the forward code that it belongs to"
NO_STACK = "No call recorded"
KINDS = {"python": "library", "op": "op", "range": "range"}  # as frame_kind() of details.sql has them


@dataclass
class Flame:
    whose: str  # empty for the idle time itself
    total_ns: int
    rows: list[list[Block]]  # by depth; frames lie side by side within their caller, largest first
    left_out: int  # frames too small or too deep; their time stays in their callers'


@dataclass(slots=True, eq=False)
class _Node:
    depth: int
    ns: int = 0
    filled_ns: int = 0  # where its next callee will start


class _Tree(dict[tuple[_Node, str, str], _Node]):
    """Nodes by caller, kind and name; callers before callees."""

    def callee(self, caller: _Node, kind: str, name: str) -> _Node:
        return self.setdefault((caller, kind, name), _Node(caller.depth + 1))


def build(db: Database, total_ns: int) -> Flame:
    stacks = db.ask("details/details.stacks").fetchall()
    tree = _Tree()
    callee = tree.callee

    def place(number: int, known: dict[int, _Node]) -> _Node:
        """The node of a stack, given those of some of its callers."""
        path = []
        while number not in known:
            path.append(number)
            number = stacks[number][0]
        node = known[number]
        for number in reversed(path):
            *_, is_hidden, kind, name = stacks[number]
            node = known[number] = node if is_hidden else callee(node, kind, name)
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
    return _lay_out("", total_ns, tree)


def of_other_code(whose: str, time: TimeByStack) -> Flame:
    """The time of workers, or of another thread, which may be known only from samples."""
    tree, root = _Tree(), _Node(-1)
    for path in time.paths:
        node = root
        for label in path.calls:
            if not is_plumbing(label):
                kind = label.role if label.role in ("module", "user") else KINDS.get(label.kind, "call")
                node = tree.callee(node, kind, label.name)
        (tree.callee(root, "group", NO_STACK) if node is root else node).ns += path.ns
    return _lay_out(whose, time.total, tree)


def _lay_out(whose: str, total_ns: int, nodes: _Tree) -> Flame:
    """Each node comes with its own time only."""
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
    return Flame(whose, total_ns, rows, sum(node.ns > 0 for node in nodes.values()) - sum(map(len, rows)))
