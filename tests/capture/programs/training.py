"""`training.py [slow_batches|checkpoints|python_calls|sleeps]`: one loop, with one of four faults."""

import sys
import time

import torch


def save_checkpoint():
    time.sleep(2)


def same(number):
    return number


mode = sys.argv[1] if sys.argv[1:] else ""
model = torch.nn.Linear(32, 32)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(300):
    time.sleep(0.02)
    if mode == "slow_batches" and step % 10 in (1, 4, 8):
        time.sleep(0.05)
    if mode == "checkpoints" and step % 100 == 99:
        save_checkpoint()
    if mode == "python_calls":  # quicker than `sleeps` in a plain run, far slower with stacks recorded
        [same(number) for number in range(40_000)]
    if mode == "sleeps":
        time.sleep(0.015)
    model(torch.randn(8, 32)).sum().backward()
    optimizer.step()
