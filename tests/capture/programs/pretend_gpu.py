"""Real torch on a CPU, told that it has a GPU. It logs what whyidle asks of that GPU, and is no GPU test."""

import argparse
import json
import time

import torch

from whyidle import capture

parser = argparse.ArgumentParser()
parser.add_argument("--start-up", type=float, default=0, help="seconds before the program touches the GPU")
parser.add_argument("--gpu-step", type=float, default=0, help="seconds of GPU work that a step queues")
parser.add_argument("--graph", action="store_true", help="capture the step in a CUDA graph, and replay that")
parser.add_argument("--marks", action="store_true", help="mark the steps before the graph is captured")
parser.add_argument("--touch", help="make this file once the pretence is in place")
args = parser.parse_args()
log = {"asked_early": False, "profiles": [], "broke_capture": False}
in_use, capturing, queued = False, False, 0.0


def is_available():
    log["asked_early"] |= not in_use
    return True


def synchronize(device=None):
    global queued
    log["broke_capture"] |= capturing
    time.sleep(queued)
    queued = 0.0


class Profile(torch.profiler.profile):
    def __init__(self, activities, **options):
        log["profiles"].append([kind.name for kind in activities])
        torch.cuda.is_available = lambda: False
        super().__init__(activities=activities[:1], **options)
        torch.cuda.is_available = is_available


class Descent(torch.optim.Optimizer):
    def step(self):
        global queued
        queued += args.gpu_step


def begin_capture(*_, **__):
    global capturing
    capturing = True
    log["broke_capture"] |= torch.autograd._profiler_enabled()


def end_capture(_):
    global capturing
    capturing = False


# torch's own class, which whyidle has hooked, on a base that needs no GPU.
base = torch.cuda.CUDAGraph.__mro__[1]
base.capture_begin, base.capture_end, base.replay = begin_capture, end_capture, lambda _: None
base.__init__ = lambda *_: None
kinds = torch.profiler.ProfilerActivity
torch.version.cuda = "12.8"
torch.profiler.profile = Profile
torch._C._autograd._supported_activities = lambda: {kinds.CPU, kinds.CUDA}
vars(torch.cuda).update(
    is_available=is_available,
    is_initialized=lambda: in_use,
    is_current_stream_capturing=lambda: False,
    device_count=lambda: 1,
    memory_reserved=lambda device: 1,
    memory_stats=dict,
    synchronize=synchronize,
    get_device_name=lambda: "Simulated",
)

if args.touch:
    open(args.touch, "w").close()
for _ in range(int(args.start_up * 100)):
    time.sleep(0.01)
torch.nn.Identity()(torch.ones(1))  # as a model does to learn a layer's size
early, in_use = log["asked_early"], True
optimizer = Descent([torch.ones(1)], {})
step = optimizer.step
if args.graph:
    for _ in range(3):
        step()
        if args.marks:
            capture.step()
    graph = object.__new__(torch.cuda.CUDAGraph)
    graph._tracker = None  # as its __new__, which needs a GPU, would
    graph.capture_begin()
    for _ in range(10):
        step()
    graph.capture_end()
    step = graph.replay
for _ in range(50):
    time.sleep(0.01)
    step()
print(json.dumps({**log, "asked_early": early}))
