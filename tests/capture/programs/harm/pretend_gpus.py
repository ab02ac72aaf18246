"""Four pretend GPUs under the real Python code of torch.cuda and torch.profiler. Only torch._C is replaced.

It models five rules of CUDA. Each thread has a current device, at first 0. Selecting a device or waiting for
it makes a context there. Once a process has counted the devices, its forked children cannot use them. Work is
queued, and waiting for a device lasts until that is done. A wait or a profiler breaks a graph's capture.
"""

import os
import threading
import time

import torch
import torch._dynamo  # these two look for more of a CUDA build than is modelled, so they go first
import torch._inductor.config


class Current(threading.local):
    device = 0


class Properties:
    def __init__(self, device):
        self.name = f"GPU number {device}"


current, contexts, allocations = Current(), set(), {}
state = {"started": False, "bad_fork": False, "has_statistics": True, "capturing": False}
queued = {}  # seconds of work, by device
log = {"profiles": [], "broke_capture": False, "queued_at_stop": []}


def count():
    state["started"] = True
    return 4


def select(device):
    current.device = device
    contexts.add(device)


def exchange(device):
    if device < 0:
        return -1
    torch.cuda._lazy_init()
    before = current.device
    if device != before:
        select(device)
    return before


def exchange_lazily(device):
    if device < 0:
        return -1
    before, current.device = current.device, device
    return before


def statistics(device):
    if not state["has_statistics"]:
        raise RuntimeError("this allocator keeps no statistics")
    made = allocations.get(device, 0)
    return {"reserved_bytes": {"all": {"current": made}}, "allocation": {"all": {"allocated": made}}}


def after_fork():
    if state["started"]:
        state["bad_fork"], torch.cuda._initialized = True, False


def synchronize():
    contexts.add(current.device)
    log["broke_capture"] |= state["capturing"]
    time.sleep(queued.pop(current.device, 0))


def prepare_profiler(config, kinds, prepare=torch.autograd.profiler._prepare_profiler, **more):
    count()  # torch's C++ does that, whatever it is asked to record
    log["profiles"].append(sorted(kind.name for kind in kinds))
    prepare(config, kinds, **more)


def disable_profiler(disable=torch.autograd.profiler._disable_profiler):
    log["queued_at_stop"].append(sum(queued.values()))
    return disable()


def begin_capture(*_, **__):
    state["capturing"] = True
    log["broke_capture"] |= torch.autograd._profiler_enabled()


def new_graph():
    """torch's own class, on a base that needs no GPU."""
    base = torch.cuda.CUDAGraph.__mro__[1]
    base.capture_begin, base.capture_end = begin_capture, lambda _: state.update(capturing=False)
    base.replay = base.__init__ = lambda *_: None
    graph = object.__new__(torch.cuda.CUDAGraph)
    graph._tracker = None  # as its __new__ would
    return graph


def tell_of_contexts():
    """As every CUDA build of torch does, whatever its allocator."""
    torch._C._cuda_hasPrimaryContext = lambda device: device in contexts


def work(device, seconds=0):
    """What x.to(f"cuda:{device}") and a kernel do. The current device stays as it is."""
    torch.cuda._lazy_init()
    contexts.add(device)
    queued[device] = queued.get(device, 0) + seconds
    allocations[device] = allocations.get(device, 0) + 1


vars(torch._C).update(
    _cuda_getDeviceCount=count,
    _cuda_init=count,
    _cuda_getDevice=lambda: current.device,
    _cuda_setDevice=select,
    _cuda_synchronize=synchronize,
    _cuda_memoryStats=statistics,
)
vars(torch.cuda).update(
    _exchange_device=exchange,
    _maybe_exchange_device=exchange_lazily,
    _cudart=object(),
    _queued_calls=[],
    _is_in_bad_fork=lambda: state["bad_fork"],
    _cuda_isCurrentStreamCapturing=lambda: False,
    is_current_stream_capturing=lambda: False,
    _get_device_properties=Properties,
    device_count=lambda: 4,
)
torch.cuda._lazy_seed_tracker.call_order.clear()
torch.version.cuda = "12.8"
activities = {torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA}
torch._C._autograd._supported_activities = torch.autograd.profiler._supported_activities = lambda: activities
vars(torch.autograd.profiler).update(_prepare_profiler=prepare_profiler, _disable_profiler=disable_profiler)
os.register_at_fork(after_in_child=after_fork)
