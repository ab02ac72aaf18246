"""Trains on a pretend GPU, and prints what whyidle asked of it."""

import argparse
import json
import time
from pathlib import Path

import pretend_gpus as gpus
import torch

from whyidle import capture

parser = argparse.ArgumentParser()
parser.add_argument("--start-up", type=float, default=0, help="seconds before the program touches the GPU")
parser.add_argument("--gpu-step", type=float, default=0, help="seconds of GPU work that a step queues")
parser.add_argument("--graph", action="store_true", help="capture the step in a CUDA graph, and replay that")
parser.add_argument("--marks", action="store_true", help="mark the steps before the graph is captured")
parser.add_argument("--touch", type=Path, help="make this file once the pretence is in place")
args = parser.parse_args()


class Descent(torch.optim.Optimizer):
    def step(self):
        gpus.work(1, args.gpu_step)


if args.touch:
    args.touch.touch()
for _ in range(int(args.start_up * 100)):
    time.sleep(0.01)
torch.nn.Identity()(torch.ones(1))  # as a model does to learn a layer's size
started_early = gpus.state["started"]
step = Descent([torch.ones(1)], {}).step
if args.graph:
    for _ in range(3):
        step()
        if args.marks:
            capture.step()
    graph = gpus.new_graph()
    graph.capture_begin()
    for _ in range(10):
        step()
    graph.capture_end()
    step = graph.replay
for _ in range(50):
    time.sleep(0.01)
    step()
print(json.dumps({**gpus.log, "started_early": started_early, "contexts": sorted(gpus.contexts)}))
