"""Finds the steps of a program that does not mark them, as a repetition in what it launches."""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.storage.arrays import Array

# Two repeats may happen by chance.
MIN_REPEATS = 3
# A repetition must explain most launches, or it is one phase of the program.
REPEAT_COVERAGE = 0.5

# Each candidate costs one pass over the launches.
MAX_CANDIDATES = 48


@dataclass
class Repetition:
    ends: Array  # the position of each repeat's last launch
    length: int  # launches in a usual repeat
    coverage: float  # the share of all launches that lie in usual repeats


def find(tokens: Array) -> Repetition | None:
    """Cut the sequence at each occurrence of a token; the best token gives the most equal pieces."""
    _, codes, counts = np.unique(tokens, return_inverse=True, return_counts=True)
    # Pieces are compared as multisets, because two threads may interleave differently each time.
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(intervals.scramble(codes), dtype=np.uint64)])
    first_seen = np.full(len(counts), len(codes))
    np.minimum.at(first_seen, codes, np.arange(len(codes)))
    best: Repetition | None = None
    for code in _candidates(counts, first_seen):
        for anchors in _anchorings(np.flatnonzero(codes == code)):
            found = _repeats(codes, running, anchors)
            # Rarer tokens come first and give longer repeats. A shorter repeat must cover clearly more.
            if found and (best is None or found.coverage > best.coverage + 0.1):
                best = found
    return best if best and best.coverage >= REPEAT_COVERAGE else None


def _candidates(counts: Array, first_seen: Array) -> list[int]:
    """Return up to two tokens of each frequency, rarest first."""
    by_count: dict[int, list[int]] = {}
    for code in np.lexsort((-first_seen, counts)).tolist():
        if counts[code] >= MIN_REPEATS:
            by_count.setdefault(int(counts[code]), []).append(code)
    candidates = [code for codes in by_count.values() for code in codes[:2]]
    half = MAX_CANDIDATES // 2
    return candidates if len(candidates) <= MAX_CANDIDATES else candidates[:half] + candidates[-half:]


def _anchorings(positions: Array) -> list[Array]:
    """Where a token occurs several times a step, also try only the occurrence after its longest absence."""
    distances = np.diff(positions)
    after_pause = positions[1:][distances == np.quantile(distances, 0.98, method="higher")]
    return [after_pause, positions] if MIN_REPEATS <= len(after_pause) < len(distances) else [positions]


def _repeats(codes: Array, running: Array, anchors: Array) -> Repetition | None:
    lengths = np.diff(anchors)
    _, kind, times = np.unique(np.diff(running[anchors]), return_inverse=True, return_counts=True)
    usual = np.argmax(np.where(times[kind] > 1, times[kind] * lengths, 0))
    length = int(lengths[usual])
    # A logging call now and then does not make another kind of step.
    alike = np.flatnonzero((kind == kind[usual]) | (np.abs(lengths - length) <= length // 20))
    if len(alike) + 1 < MIN_REPEATS or len(alike) <= (alike[-1] - alike[0]) / 2:
        return None
    anchors = anchors[alike[0] : alike[-1] + 2]
    # The repeat ends where the last one stops following the pattern.
    tail = codes[anchors[-1] : anchors[-1] + length]
    differs = np.flatnonzero(tail != codes[anchors[-2] : anchors[-2] + len(tail)])
    reach = int(differs[0]) if len(differs) else len(tail)
    ends = np.minimum(anchors + reach, np.append(anchors[1:], len(codes))) - 1
    earlier = int(ends[0]) + 1 - length
    pattern = np.diff(running[anchors[:2]])
    extra = earlier > 0 and np.diff(running[[earlier, earlier + length]]) == pattern and earlier >= length / 2
    ends = np.append(earlier - 1, ends) if extra else ends
    return Repetition(ends, length, min((len(alike) + 1 + bool(extra)) * length / len(codes), 1))
