"""Follows a wait of the thread that makes the steps to the threads or processes on its other side."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from whyidle.analyze.events.frames import Frame
from whyidle.analyze.whole_run.activities import is_waiting
from whyidle.analyze.whole_run.samples import Moment, SampledStack, Stacks, ThreadState

# What a thread can wait on, by the `path:function` of a library's frame. The outermost that fits counts.
CHANNELS = {
    "restart": r"torch/utils/data/dataloader\.py:(_get_iterator|_shutdown_workers)",
    "loader": r"torch/utils/data/dataloader\.py:_(try_)?get_data",
    "pool": r"concurrent/futures/\w+\.py:(result|wait|as_completed|shutdown)|joblib/parallel\.py:_?retrieve"
    r"|multiprocess\w*/pool\.py:(get|wait|next)",
    "get": r"(multiprocess\w*/)?(queues?|connection)\.py:(get|recv|recv_bytes|poll|wait)",
    "put": r"(multiprocess\w*/)?(queues?|connection)\.py:(put|join|send|send_bytes)",
    "join": r"(threading|subprocess|multiprocess\w*/(process|synchronize))\.py:(join|wait|communicate)",
}
# The workers that serve a channel are known by the function that they run.
WORKERS = {
    "loader": r"torch/utils/data/_utils/worker\.py:_worker_loop",
    "pool": r"(concurrent/futures/\w+|multiprocess\w*/pool|joblib/.*)\.py:(_process)?_?worker",
}
# Any other side of a queue or a pipe uses one of these names.
COUNTERPARTS = {"get": re.compile("put|send"), "put": re.compile("get|recv")}
_STARTS = re.compile(r"(threading|multiprocess\w*/process)\.py:(_bootstrap\w*|run)")
# These are C functions, and so leave no frame.
_READS_FROM_OUTSIDE = re.compile(r"\b(recv\w*|accept|input)\(|\bstdin\b")

LEAST_SHARE, FEWEST_SAMPLES = 0.03, 10  # of a wait that is followed
# A thread that stays on one line, and uses no CPU, may only be a timer.
STILL_SHARE, LEAST_CORES = 0.95, 0.2


@dataclass
class Side:
    """The threads, in any process, that run one function. Its times are summed over the samples."""

    kind: str | None  # a key of WORKERS
    processes: set[int] = field(default_factory=set)
    members: int = 0  # the most that were there at once
    load: float = 0  # the share of the time in which each of them works
    computing: float = 0  # the part of that in which it surely wants a core
    working: float = 0  # how many of them work, on average
    cores: float | None = None  # how many they keep busy
    uses: set[str] = field(default_factory=set)
    is_held_back: bool = False  # it was seen waiting for room in a queue
    work: dict[int, list[SampledStack]] = field(default_factory=dict)  # by the moment's position
    samples: dict[int, Counter[int]] = field(default_factory=dict)  # the work's time, by process and sample

    @property
    def rests_on_single_samples(self) -> bool:
        """A late sample stands for all the time before it, though it saw only that time's end."""
        heaviest = sum(max(shares.values()) for shares in self.samples.values())
        return 2 * heaviest > sum(shares.total() for shares in self.samples.values())


@dataclass
class Wait:
    channel: str
    share: float  # of the moments' time
    stacks: Stacks  # where the thread waits
    side: Side | None = None
    work: Stacks = field(default_factory=Counter)  # what that side does meanwhile


class Followed(NamedTuple):
    waits: list[Wait]
    floor: float  # the share of the time that the busiest supplier needs, however quick the steps become


@functools.lru_cache(maxsize=10_000)
def channel_at(frame: Frame) -> str | None:
    return _matching(CHANNELS, frame)


def channel_of(stack: SampledStack) -> str | None:
    inside = list(itertools.takewhile(lambda call: call.label.role != "user", reversed(stack)))
    return next(filter(None, (channel_at(call.frame) for call in reversed(inside))), None)


def follow(moments: list[Moment]) -> Followed:
    total = max(sum(moment.ns for moment in moments), 1)
    sides = _sides(moments, total)
    waiting: dict[tuple[str, object], list[int]] = defaultdict(list)
    for position, moment in enumerate(moments):
        if channel := channel_of(moment.stack):
            caller = next((call.label for call in reversed(moment.stack) if call.label.role == "user"), None)
            waiting[channel, None if channel in (*WORKERS, "restart") else caller].append(position)
    waits = []
    for (channel, _), positions in waiting.items():
        wait = Wait(channel, sum(moments[at].ns for at in positions) / total, Counter())
        if wait.share < LEAST_SHARE or len(positions) < FEWEST_SAMPLES:
            continue
        wait.side = _other_side(wait, positions, sides, len(moments))
        for at in positions:
            wait.stacks[moments[at].stack] += moments[at].ns
            for stack in wait.side.work.get(at, []) if wait.side else []:
                wait.work[stack] += moments[at].ns
        waits.append(wait)
    suppliers = [wait.side for wait in waits if wait.side]
    suppliers += [side for side in sides if side.kind == "loader" or side.is_held_back]
    loads = [side.load for side in suppliers]
    # A loader's workers work ahead. What they rest while the steps wait for them, no quicker step wins back.
    loads += [
        1 - (1 - each.side.load) * (1 - each.share)
        for each in waits
        if each.side and each.side.kind == "loader"
    ]
    return Followed(waits, max(loads, default=0))


def _other_side(wait: Wait, positions: list[int], sides: list[Side], moments: int) -> Side | None:
    def works_meanwhile(side: Side) -> float:
        return sum(at in side.work for at in positions) / len(positions)

    def hands_over(side: Side) -> bool:
        names = COUNTERPARTS.get(wait.channel)
        return names is not None and any(map(names.search, side.uses))

    def is_alive(side: Side) -> bool:
        lines = Counter(id(stacks[0]) for stacks in side.work.values())
        return (side.cores or 0) >= LEAST_CORES or max(lines.values()) < STILL_SHARE * moments

    # Another process is sampled at other instants, so its work need not be seen during the wait itself.
    likely = [side for side in sides if works_meanwhile(side) >= wait.share / 2]
    if wait.channel in (*WORKERS, "restart"):
        likely = [side for side in likely if side.kind == wait.channel]
    else:
        likely = [side for side in likely if hands_over(side) or is_alive(side)]
    return max(likely, key=lambda side: (hands_over(side), works_meanwhile(side)), default=None)


def _sides(moments: list[Moment], total: int) -> list[Side]:
    sides: dict[object, Side] = {}
    known: dict[int, tuple[Side, SampledStack]] = {}  # by the stack's identity, which is quick to look up
    for position, moment in enumerate(moments):
        present: dict[int, list[tuple[ThreadState, SampledStack]]] = defaultdict(list)
        for state in moment.others:
            if id(state.stack) not in known:
                known[id(state.stack)] = _join_side(state, sides)
            side, work = known[id(state.stack)]
            present[id(side)].append((state, work))
        for states in present.values():
            _add_moment(known[id(states[0][0].stack)][0], states, position, moment.ns, total)
    return list(sides.values())


def _add_moment(
    side: Side, states: list[tuple[ThreadState, SampledStack]], position: int, ns: int, total: int
) -> None:
    share = ns / total
    members = sum(state.threads for state, _ in states)
    side.members = max(side.members, members)
    for state, work in states:
        side.processes.add(state.process)
        if state.cpu_percent is not None:
            side.cores = (side.cores or 0) + share * state.threads * state.cpu_percent / 100
        if work:
            side.load += share * state.threads / members
            side.working += share * state.threads
            side.computing += share * state.threads / members * state.computes
            side.work.setdefault(position, []).extend([work] * state.threads)
            side.samples.setdefault(state.process, Counter())[state.taken_at] += ns


def _join_side(state: ThreadState, sides: dict[object, Side]) -> tuple[Side, SampledStack]:
    """Put a thread on its side. Returns that side, and the thread's own stack, which is empty if it idles."""
    # A forked process's stack begins with its parent's.
    starts = [at for at, call in enumerate(state.stack) if _STARTS.fullmatch(_name(call.frame))]
    stack = state.stack[max(starts, default=-1) + 1 :]
    kind = next(filter(None, (_matching(WORKERS, call.frame) for call in stack)), None)
    side = sides.setdefault((kind or (stack[0].label if stack else None), state.process > 0), Side(kind))
    side.uses.update(call.uses for call in stack[:1] + tuple(c for c in stack if c.label.role == "user"))
    channel = channel_of(stack)
    side.is_held_back |= channel == "put" and is_waiting(stack)
    if not stack:
        return side, ()
    if kind:  # within its task, a worker's wait for a lock or the network is a part of its work
        in_task = any(call.label.role == "user" for call in stack)
        is_idle = not in_task and (channel is not None or _matching(WORKERS, stack[-1].frame) is not None)
    else:
        is_idle = bool(channel or is_waiting(stack) or _READS_FROM_OUTSIDE.search(stack[-1].text or ""))
    return side, () if is_idle else stack


def _matching(patterns: dict[str, str], frame: Frame) -> str | None:
    return next((key for key, pattern in patterns.items() if re.fullmatch(pattern, _name(frame))), None)


def _name(frame: Frame) -> str:
    return f"{frame.path}:{frame.function}"
