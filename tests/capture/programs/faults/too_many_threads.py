"""torch has far more threads than the process has cores."""

import os

import torch
from loop import FIXED, start_clock, train

torch.set_num_threads(1 if FIXED else 8 * os.cpu_count())
frames = torch.rand(2048, 32)


def prepare():
    batch = frames
    for _ in range(3):
        batch = (batch * 0.9 + 0.05).clamp(0, 1)
    return batch[:16]


start_clock()
for _ in range(4000):
    train(prepare())
