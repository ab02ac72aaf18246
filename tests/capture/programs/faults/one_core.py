"""The process and its loader's workers are tied to one core."""

import os
import time

import torch
from loop import FIXED, start_clock, train

if not FIXED:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1600

    def __getitem__(self, index):
        end = time.process_time() + 0.004
        while time.process_time() < end:
            pass
        return torch.randn(32)


start_clock()
for batch in torch.utils.data.DataLoader(Samples(), batch_size=8, num_workers=2):
    train(batch)
