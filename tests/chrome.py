"""Tiny hand-written Chrome traces, for tests that want literal answers. Times are microseconds."""

import json


def event(cat, name, ts, dur, tid=1, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": 1,
        "tid": tid,
        "ts": 1000 + ts,
        "dur": dur,
        "args": args,
    }


def call(ts, dur, correlation, name="cudaLaunchKernel", **more):
    return event("cuda_runtime", name, ts, dur, correlation=correlation, **more)


def kernel(ts, dur, correlation=None, name="k", stream=7, cat="kernel", **more):
    return event(
        cat, name, ts, dur, tid=stream, **{"device": 0, "stream": stream, "correlation": correlation, **more}
    )


def loop(count):
    """Ops of 30 us, every 50 us, that each launch a kernel of 4 us."""
    return [
        each
        for i in range(count)
        for each in (
            event("cpu_op", "aten::mm", 50 * i, 30),
            call(50 * i + 20, 5, i + 1),
            kernel(50 * i + 28, 4, i + 1),
        )
    ]


def codes(report):
    return [warning.code for warning in report.warnings]


def ids(report):
    return [finding.id for finding in report.findings]


def text(events, **header):
    return json.dumps({"simulated": True, **header, "traceEvents": events}, indent=1)


def write(folder, events, name="trace.json", **header):
    (folder / name).write_text(text(events, **header), encoding="utf-8")
    return folder / name
