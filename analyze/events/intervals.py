"""Interval algebra on arrays: the few operations for which SQL would need a quadratic join.

`a.take(rows)` is `a[rows]`, but much quicker with rows of 32 bits.
"""

from collections.abc import Iterator

import numpy as np

from whyidle.analyze.storage.arrays import Array

NEVER = 1 << 62
# Long traces are worked through in slices of about this many rows, which bounds memory and suits the cache.
BATCH = 1 << 16


def parents(ends: Array) -> Array:
    """For each interval, return the latest earlier interval that contains it, or -1. Sort them by start."""
    reach = np.append(ends, NEVER)  # index -1 contains everything
    parent = np.arange(-1, len(ends) - 1, dtype=np.int32)
    for part in batches(len(ends)):
        unsettled = part.start + np.flatnonzero(reach.take(parent[part]) < ends[part])
        while len(unsettled):
            further = parent.take(parent.take(unsettled))
            parent[unsettled] = further
            unsettled = unsettled[reach.take(further) < ends.take(unsettled)]
    return parent


def batches(length: int) -> Iterator[slice]:
    return (slice(low, min(low + BATCH, length)) for low in range(0, length, BATCH))


def last_until(edges: Array, times: Array) -> Array:
    """The position of the last edge at or before each time, or -1."""
    found = np.empty(len(times), np.int32)
    for part in batches(len(times)):
        # Neighbouring times need only a short stretch of the edges, which is much quicker to search.
        low, high = np.searchsorted(edges, [times[part].min(), times[part].max()], "right")
        found[part] = np.searchsorted(edges[low:high], times[part], "right") + (low - 1)
    return found


def innermost(starts: Array, ends: Array, parent: Array, times: Array) -> Array:
    """The latest-started interval that is open at each time, or -1."""
    reach = np.append(ends, NEVER)
    owners = last_until(starts, times)
    for part in batches(len(times)):
        owner, at = owners[part], times[part]
        closed = np.flatnonzero(reach.take(owner) <= at)
        while len(closed):
            further = parent.take(owner.take(closed))
            owner[closed] = further
            closed = closed[reach.take(further) <= at.take(closed)]
    return owners


def sum_over_ancestors(parent: Array, values: Array) -> Array:
    """Each node's value plus those of all its ancestors. A parent comes before its children."""
    total = np.zeros(len(values) + 1, values.dtype)
    for part in batches(len(values)):
        # Parents in earlier batches are finished, and those in this one still read 0.
        sums = np.append(values[part] + total.take(parent[part]), total[-1:])
        jump = np.append(np.maximum(parent[part] - part.start, -1), np.int32(-1)).astype(np.intp)
        while jump.max() >= 0:  # each pass doubles the number of ancestors that are counted
            sums += sums.take(jump)
            jump = jump.take(jump)
        total[part] = sums[:-1]
    return total[:-1]


def narrowed(values: Array) -> Array:
    """Return the values in the smallest type of signed integer that holds them."""
    lowest = min(int(values.min(initial=0)), -int(values.max(initial=0)) - 1)
    return values.astype(np.min_scalar_type(lowest), copy=False)


def scramble(values: Array) -> Array:
    """A 64-bit hash of each integer (the SplitMix64 finaliser)."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x


def boundaries(*times: Array) -> Array:
    """The distinct times in order, between -NEVER and NEVER."""
    merged = np.concatenate([[-NEVER], *times, [NEVER]])
    merged.sort(kind="stable")  # the inputs are nearly sorted
    return merged[changes(merged)]


def changes(values: Array) -> Array:
    """True where a run of equal values begins."""
    begins = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return begins


def cut(times: Array, starts: Array, ends: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Cut intervals at `times`. Yields batches of pieces: their interval, segment, start and end."""
    first = last_until(times, starts)
    counts = np.maximum(last_until(times, ends - 1) + 1 - first, 0)
    upto = np.cumsum(counts)
    offset = first + counts - upto
    for part in batches(int(upto[-1]) if len(upto) else 0):
        piece = np.arange(part.start, part.stop)
        interval = last_until(upto, piece) + 1
        segment = piece + offset[interval]
        yield (
            interval,
            segment,
            np.maximum(times[segment], starts[interval]),
            np.minimum(times[segment + 1], ends[interval]),
        )


def totals(groups: Array, values: Array, size: int) -> Array:
    """Sum the values by group, as exact integers. Group -1 is added to the last sum."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, groups, values)
    return sums


def nearest(parent: Array, wanted: Array) -> Array:
    """Find the innermost wanted node among each node and its ancestors, or -1. One more -1 is appended."""
    found = np.append(np.where(wanted, np.arange(len(parent)), parent), -1)
    while ((further := found[found]) != found).any():
        found = further
    return found


def lie_within(moments: Array, starts: Array, ends: Array) -> Array:
    """Whether each moment lies in one of the intervals, which must be sorted and must not overlap."""
    return np.asarray(moments < np.append(ends, -NEVER)[np.searchsorted(starts, moments, "right") - 1])


def time_until(moments: Array, starts: Array, ends: Array) -> Array:
    """Sum the intervals' time before each moment. Non-empty intervals must be sorted and must not overlap."""
    has_length = starts < ends
    starts, ends = starts[has_length], ends[has_length]
    begun = np.searchsorted(starts, moments)
    whole = np.append(0, np.cumsum(ends - starts))[begun]
    return np.asarray(whole - (np.append(-NEVER, ends)[begun] - moments).clip(0))


def rows_of(ids: Array, wanted: Array) -> Array:
    """Where each wanted id stands among the ids, or -1."""
    row_of = np.full(max(ids.max(initial=0), wanted.max(initial=0)) + 1, -1)
    row_of[ids] = np.arange(len(ids))
    return np.asarray(row_of[wanted])
