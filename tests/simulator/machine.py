"""The host's clock, the streams, and the CUDA calls that join them.

One host thread runs at a time and work waits only for earlier work, so each call can be timed as it is made.
"""

import heapq
import random
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

US, MS = 1_000, 1_000_000
PID = MAIN = 4100
AUTOGRAD = 4117
STREAM = 7
MIGRATION_STREAM = 0
STAGED_BYTES = 64 << 10  # the driver stages a pageable upload up to this size and returns at once


@dataclass(frozen=True)
class Machine:
    gpus: tuple = ("Simulated GPU",)
    host_name: str = "simulated-host"
    cuda: int = 12040
    host_speed: float = 1
    gpu_speed: float = 1
    launch_ns: int = 4 * US  # a launch call
    latency_ns: int = 2 * US  # from the call's return to the start on an idle stream
    spacing_ns: int = 1 * US  # between queued activities
    queue: int = 1024  # unfinished launches at which the next one blocks
    pageable_gb_s: float = 6
    pinned_gb_s: float = 24


@dataclass
class Span:
    kind: str  # python, module, step, range, annotation (record_function), op, api, os or overhead
    name: str
    tid: int
    start: int
    end: int = 0
    parent: "Span | None" = None
    correlation: int | None = None
    sequence: int | None = None


@dataclass
class Activity:
    kind: str  # kernel, memcpy or memset
    name: str
    device: int
    stream: int
    start: int
    end: int
    launch: Span | None
    bytes: int = 0


class Event(int):
    """The time at which it passes. It also knows its `stream`, and the `call` that recorded it."""


class Runtime:
    def __init__(self, machine=None, seed=0, jitter=0.0, start=1 * MS):
        self.machine, self.jitter = machine or Machine(), jitter
        self.random = random.Random(seed)
        self.now, self.tid = start, MAIN
        self.spans, self.activities = [], []
        self.syncs = []  # (call, stream, event), of which a profiler may keep records
        self.doing = []  # (start, end, cause, function, library); no function while off the CPU
        self._open = defaultdict(list)
        self._free = defaultdict(int)  # when each (device, stream) runs dry
        self._unfinished = defaultdict(list)
        self._cause = None
        self._correlation = 0

    def vary(self, ns):
        return round(ns * (1 + self.jitter * (2 * self.random.random() - 1)))

    @contextmanager
    def span(self, kind, name, **more):
        stack = self._open[self.tid]
        span = Span(kind, name, self.tid, self.now, parent=stack[-1] if stack else None, **more)
        self.spans.append(span)
        stack.append(span)
        yield span
        stack.pop().end = self.now

    @contextmanager
    def because(self, cause):
        """All host time inside has this true cause, unless an outer block gave one."""
        outer, self._cause = self._cause, self._cause or cause
        yield
        self._cause = outer

    def spend(self, ns, cause="dispatch", function="_PyEval_EvalFrameDefault", library="libpython3.11.so"):
        self.until(self.now + round(self.vary(ns) / self.machine.host_speed), cause, function, library)

    def until(self, time, cause, function="cuStreamSynchronize", library="libcuda.so"):
        if time > self.now:
            self.doing.append((self.now, time, self._cause or cause, function, library))
            self.now = time

    def work(self, ns, function="_PyEval_EvalFrameDefault", library="libpython3.11.so"):
        """The user's own computing. Only an enclosing frame or range, or CPU samples, show it."""
        self.spend(ns, "host_code", function, library)

    def os_call(self, name, ns):
        with self.span("os", name):
            self.spend(ns, "host_code", None, None)

    def profiler_flush(self, ns):
        with self.span("overhead", "Buffer Flush"):
            self.spend(ns, "profiler")

    def api(self, name):
        self._correlation += 1
        return self.span("api", name, correlation=self._correlation)

    def call(self, name, ns, cause="dispatch"):
        with self.api(name) as call:
            self.spend(ns, cause, "cuLaunchKernel", "libcuda.so")
        return call

    def enqueue(self, kind, name, ns, call, device=0, stream=STREAM, size=0, delay=0):
        """Put work on a stream. With no call, it is work whose launch the trace lacks."""
        ready = self.now + self.vary(self.machine.latency_ns) + delay
        start = max(ready, self._free[device, stream] + self.machine.spacing_ns)
        ns = self.vary(ns) / (self.machine.gpu_speed if kind == "kernel" and "nccl" not in name else 1)
        activity = Activity(kind, name, device, stream, start, start + round(ns), call, size)
        self.activities.append(activity)
        self._free[device, stream] = activity.end
        return activity

    def _submit(self, api, ns, works, device, stream, cause="dispatch", **more):
        unfinished = self._unfinished[device]
        with self.api(api) as call:
            if len(unfinished) >= self.machine.queue:
                self.until(heapq.heappop(unfinished), "sync")
            self.spend(ns, cause, "cuLaunchKernel", "libcuda.so")
            made = [self.enqueue(*work, call, device, stream, **more) for work in works]
        heapq.heappush(unfinished, made[-1].end)
        return made[-1]

    def launch(self, name, ns, device=0, stream=STREAM, api="cudaLaunchKernel", call_ns=None, delay=0):
        call_ns = call_ns or self.machine.launch_ns
        return self._submit(api, call_ns, [("kernel", name, ns)], device, stream, delay=delay)

    def launch_graph(self, kernels, device=0, stream=STREAM):
        """One call for a list of (name, ns)."""
        works = [("kernel", name, ns) for name, ns in kernels]
        return self._submit("cudaGraphLaunch", 3 * self.machine.launch_ns, works, device, stream)

    def memset(self, size, device=0, stream=STREAM):
        work = ("memset", "Memset (Device)", 1 * US + size // 800)
        return self._submit("cudaMemsetAsync", self.machine.launch_ns, [work], device, stream, size=size)

    def memcpy(self, direction, size, pinned=False, device=0, stream=STREAM):
        """HtoD, DtoH or DtoD. With pageable memory the call itself waits for the stream and the copy."""
        host = "Pinned" if pinned else "Pageable"
        ends = {"HtoD": f"{host} -> Device", "DtoH": f"Device -> {host}", "DtoD": "Device -> Device"}
        rate = self.machine.pinned_gb_s if pinned else self.machine.pageable_gb_s
        ns = 1500 + size / (800 if direction == "DtoD" else rate)
        cause = "sync" if direction == "DtoH" and size <= STAGED_BYTES else "transfer"
        work = ("memcpy", f"Memcpy {direction} ({ends[direction]})", ns)
        copy = self._submit("cudaMemcpyAsync", 6 * US, [work], device, stream, cause, size=size)
        if not pinned and (direction == "DtoH" or (direction == "HtoD" and size > STAGED_BYTES)):
            self.until(copy.end, cause)
            self.spend(2 * US, cause)
            copy.launch.end = self.now
        return copy

    def _block(self, api, time, cause="sync", ns=3 * US):
        with self.api(api) as call:
            self.until(time, cause)
            self.spend(ns, cause, "cuStreamSynchronize", "libcuda.so")
        return call

    def _drained(self, device):
        return max((end for (owner, _), end in self._free.items() if owner == device), default=0)

    def stream_synchronize(self, device=0, stream=STREAM):
        self.syncs.append((self._block("cudaStreamSynchronize", self._free[device, stream]), stream, None))

    def synchronize(self, device=0):
        self._block("cudaDeviceSynchronize", self._drained(device))

    def record_event(self, device=0, stream=STREAM):
        event = Event(self._free[device, stream])
        event.stream, event.call = stream, self.call("cudaEventRecord", 1500)
        return event

    def wait_event(self, event, device=0, stream=STREAM):
        self.syncs.append((self.call("cudaStreamWaitEvent", 1500), stream, event))
        self._free[device, stream] = max(self._free[device, stream], event)

    def event_synchronize(self, event):
        self.syncs.append((self._block("cudaEventSynchronize", event), None, event))

    def poll(self, event, api="cudaEventQuery", sleep=0):
        """Ask until the event has passed."""
        with self.because("sync"):
            while self.call(api, 1500).start < event:
                self.os_call("clock_nanosleep", sleep) if sleep else self.spend(20 * US)

    def migrate(self, direction, start, ns):
        """The driver moves a page of managed memory, with no call."""
        name = f"Memcpy {direction} (Managed -> Managed)"
        self.activities.append(
            Activity("memcpy", name, 0, MIGRATION_STREAM, start, start + ns, None, 1 << 16)
        )

    def lose(self, is_lost):
        """Drop the records of the activities for which this is true."""
        self.activities = [activity for activity in self.activities if not is_lost(activity)]
        return self

    def malloc(self, ns=300 * US):
        self.call("cudaMalloc", ns, "memory")

    def free(self, ns=200 * US, device=0):
        self._block("cudaFree", self._drained(device), "memory", ns)
