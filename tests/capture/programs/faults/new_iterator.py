"""Each step makes a new iterator, and so new workers."""

import time

import torch
from loop import FIXED, start_clock, train

loader = torch.utils.data.DataLoader(torch.randn(4000, 32), batch_size=16, shuffle=True, num_workers=2)
start_clock()
batches = iter(loader) if FIXED else None
for _ in range(120):
    train(next(batches or iter(loader)))
    time.sleep(0.005)
