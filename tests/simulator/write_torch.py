"""A run as torch.profiler's Chrome trace."""

import gzip
import json
import random
import re

from tests.simulator.machine import AUTOGRAD, MAIN, PID

CATEGORIES = {
    "python": "python_function",
    "module": "python_function",
    "step": "user_annotation",
    "range": "user_annotation",
    "annotation": "user_annotation",
    "op": "cpu_op",
    "api": "cuda_runtime",
    "overhead": "overhead",
    "kernel": "kernel",
    "memcpy": "gpu_memcpy",
    "memset": "gpu_memset",
}


def event(ph, cat, name, pid, tid, start, end=None, **more):
    times = {"ts": start} if end is None else {"ts": start, "dur": end - start}
    return {"ph": ph, "cat": cat, "name": name, "pid": pid, "tid": tid, **times, **more}


def host_events(sim, stacks):
    ids = {id(span): number for number, span in enumerate(sim.spans, 1)}
    for span in sim.spans:
        category = CATEGORIES.get(span.kind)
        if category is None or (category == "python_function" and not stacks):
            continue
        if category == "python_function":
            parent = span.parent
            while parent and parent.kind not in ("python", "module"):
                parent = parent.parent
            args = {"Python parent id": ids.get(id(parent)), "Python id": ids[id(span)]}
        elif span.kind == "api":
            args = {"correlation": span.correlation}
        else:
            args = {"External id": ids[id(span)]}
            if span.sequence is not None:
                args |= {"Sequence number": span.sequence, "Fwd thread id": int(span.tid == AUTOGRAD)}
        row = (-1, 0) if span.kind == "overhead" else (PID, span.tid)
        yield event("X", category, span.name, *row, span.start, span.end, args=args)


def device_events(sim):
    covered = {}
    for a in sim.activities:
        correlation = a.launch.correlation if a.launch else 0
        args = {"device": a.device, "context": 1, "stream": a.stream, "correlation": correlation}
        args |= {"grid": [128, 1, 1], "block": [256, 1, 1]} if a.kind == "kernel" else {"bytes": a.bytes}
        yield event("X", CATEGORIES[a.kind], a.name, a.device, a.stream, a.start, a.end, args=args)
        if span := a.launch:
            yield event("s", "ac2g", "ac2g", PID, span.tid, span.start, id=correlation)
            yield event("f", "ac2g", "ac2g", a.device, a.stream, a.start, id=correlation, bp="e")
        while span := span and span.parent:
            if span.kind == "step":
                covered.setdefault((span.name, a.device, a.stream), []).append(a)
    for row, work in covered.items():  # these lie on the GPU's rows, and are not work
        yield event("X", "gpu_user_annotation", *row, work[0].start - 1, work[-1].end + 1, args={})


def sync_events(sim):
    for call, stream, awaited in sim.syncs:
        args = {"device": 0, "stream": -1 if stream is None else stream, "correlation": call.correlation}
        if awaited is not None:
            args["wait_on_stream"] = awaited.stream
            args["wait_on_cuda_event_record_corr_id"] = awaited.call.correlation
        yield event("X", "cuda_sync", "Sync", 0, args["stream"], call.start, call.end, args=args)


def labels(sim):
    def label(name, pid, tid, /, **args):
        return {"name": name, "ph": "M", "ts": 0, "pid": pid, "tid": tid, "args": args}

    yield label("process_name", PID, 0, name="python")
    yield label("process_labels", PID, 0, labels="CPU")
    yield label("thread_name", PID, MAIN, name=f"thread {MAIN} (python)")
    yield label("thread_name", PID, AUTOGRAD, name=f"thread {AUTOGRAD} (pt_autograd_0)")
    for device in range(len(sim.machine.gpus)):
        yield label("process_labels", device, 0, labels=f"GPU {device}")


def dump(record, offset):
    """Times are written from integers, since a float cannot hold every nanosecond."""

    def microseconds(match):
        ns = int(match[2]) + (offset if match[1] == "ts" else 0)
        return f'"{match[1]}": {ns // 1000}.{ns % 1000:03}'

    return re.sub(r'(?<!\\)"(ts|dur)": (\d+)', microseconds, json.dumps(record))


def write(sim, path, stacks=True, activities=True, offset=0, shuffle=None, syncs=False):
    """activities=False loses the GPU's events, as a failing CUPTI does. shuffle is a seed."""
    events = [*host_events(sim, stacks), *(device_events(sim) if activities else ()), *labels(sim)]
    events += sync_events(sim) if syncs else ()
    if shuffle is not None:
        random.Random(shuffle).shuffle(events)
    machine = sim.machine
    head = {
        "schemaVersion": 1,
        "simulated": True,
        "deviceProperties": [
            {"id": device, "name": name, "totalGlobalMem": 24 << 30, "computeMajor": 8, "computeMinor": 9}
            for device, name in enumerate(machine.gpus)
        ],
        "host_name": machine.host_name,
        "cuda_runtime_version": machine.cuda,
        "cuda_driver_version": machine.cuda,
        "displayTimeUnit": "ms",
    }
    if stacks:
        head["with_stack"] = 1
    if sim.rank:
        head["distributedInfo"] = {"backend": "nccl", "rank": sim.rank[0], "world_size": sim.rank[1]}
    body = ",\n".join(dump(record, offset) for record in events)
    data = f'{json.dumps(head)[:-1]},\n"traceEvents": [\n{body}\n]}}\n'.encode()
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
