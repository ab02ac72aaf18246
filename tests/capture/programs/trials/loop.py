"""What the programs in this folder share. `python NAME.py fixed` runs one with the right fixes."""

import atexit
import sys
import time

import torch

FIXED = "fixed" in sys.argv
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(*[torch.nn.Linear(32, 32) for _ in range(4)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(batch, seconds=0.01):
    """The sleep stands for the GPU's work."""
    optimizer.zero_grad()
    (model(batch) - batch).square().mean().backward()
    optimizer.step()
    time.sleep(seconds)


def start_clock():
    start = time.perf_counter()
    atexit.register(lambda: print(f"{time.perf_counter() - start:.3f} s"))
