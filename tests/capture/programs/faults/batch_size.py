"""The same samples in batches of 8, or of 128 when fixed. The fixed run has longer steps, and is faster."""

import time

import torch
from loop import FIXED, start_clock, train

start_clock()
for batch in torch.utils.data.DataLoader(torch.randn(12800, 32), batch_size=128 if FIXED else 8):
    train(batch)
    time.sleep(0.002 + 0.0001 * len(batch))
