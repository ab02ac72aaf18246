"""A run's true figures, straight from their definitions. Shares no code with whyidle."""

from collections import Counter
from itertools import pairwise
from statistics import median, median_low

LATE_START_NS = 100_000  # work that starts later than this after its launch waited for the device


def devices(sim):
    return sorted({a.device for a in sim.activities})


def in_order(sim, device):
    """By start; among equals, the one launched first, and one with a launch before one without."""
    mine = [a for a in sim.activities if a.device == device]
    return sorted(mine, key=lambda a: (a.start, a.launch is None, a.launch.start if a.launch else 0))


def gaps(sim, device, since=None):
    """Yield (start, end, the activity that ends it)."""
    reached = since
    for activity in in_order(sim, device):
        if reached is not None and activity.start > reached:
            yield reached, activity.start, activity
        reached = activity.end if reached is None else max(reached, activity.end)


def split(start, end, launch):
    if launch is None:
        return {"unlinked_ns": end - start}
    if launch.end <= start:
        return {"queued_ns": end - start}
    turn = min(max(launch.start, start), end)
    return {"host_late_ns": turn - start, "launch_ns": end - turn}


def extent(sim, device):
    work = in_order(sim, device)
    kernels = [a for a in work if a.kind == "kernel"]
    latencies = [a.start - a.launch.start for a in kernels if a.launch]
    lengths = [end - start for start, end, _ in gaps(sim, device)]
    parts = Counter(host_late_ns=0, launch_ns=0, queued_ns=0, unlinked_ns=0)
    for start, end, activity in gaps(sim, device):
        parts.update(split(start, end, activity.launch))
    span = max(a.end for a in work) - work[0].start
    return {
        "kernels": len(kernels),
        "memcpys": sum(a.kind == "memcpy" for a in work),
        "memsets": sum(a.kind == "memset" for a in work),
        "kernel_ns": sum(a.end - a.start for a in kernels),
        "span_ns": span,
        "busy_ns": span - sum(lengths),
        "idle_ns": sum(lengths),
        "gaps": len(lengths),
        "longest_gap_ns": max(lengths, default=0),
        **parts,
        "linked_kernels": len(latencies),
        "early_kernels": sum(latency < 0 for latency in latencies),
        "latency_p50_ns": median_low(latencies) if latencies else None,
        "latency_max_ns": max(latencies, default=None),
    }


def steps(sim):
    """(start, end) of each marked step. It ends when the host has left it and the work launched has ended."""

    def settled(time):
        return max([time, *(a.end for a in sim.activities if a.launch and a.launch.start < time)])

    marks = [span for span in sim.spans if span.kind == "step"]
    edges = [settled(mark.start) for mark in marks[:1]] + [settled(mark.end) for mark in marks]
    return list(pairwise(edges))


def step_ns(sim):
    return round(median(end - start for start, end in steps(sim)))


def window(sim):
    if marked := steps(sim):
        return marked[0][0], marked[-1][1]
    events = [span for span in sim.spans if span.kind in ("op", "api")] + sim.activities
    return min(event.start for event in events), max(event.end for event in events)


def duration_ns(sim):
    start, end = window(sim)
    return end - start


def causes(sim, device):
    """The window's idle time, by what the program was really doing."""
    first, last = window(sim)
    found = Counter()

    def add(cause, start, end):
        found[cause] += max(0, min(end, last) - max(start, first))

    def by_host(start, end):
        for begun, ended, cause, *_ in sim.doing:
            if begun < end and ended > start:
                add(cause, max(start, begun), min(end, ended))

    for start, end, activity in gaps(sim, device, since=first):
        launch = activity.launch
        if launch is None or launch.end <= start:
            add("device_wait" if launch else "unknown", start, end)
            continue
        turn = min(max(launch.start, start), end)
        by_host(start, turn)
        late = min(end, launch.end + LATE_START_NS)
        small_read = "DtoH" in activity.name and activity.bytes < 1 << 16
        add("sync" if small_read else "launch_latency", turn, late)
        add("device_wait", late, end)
    done = max(first, *(a.end for a in in_order(sim, device)))
    by_host(done, last)
    add("device_wait", max(done, sim.now), last)  # the host has finished, and another device has not
    return +found


def idle_ns(sim, device):
    return sum(causes(sim, device).values())


def ops(sim):
    """For each op's name: its calls, their time on the host, and the device time launched inside them."""
    found = {}
    for span in sim.spans:
        if span.kind == "op":
            found.setdefault(span.name, Counter()).update(calls=1, wall_ns=span.end - span.start)
    for activity in sim.activities:
        span = activity.launch
        while span := span and span.parent:
            if span.kind == "op":
                found[span.name].update(device_ns=activity.end - activity.start)
    return found
