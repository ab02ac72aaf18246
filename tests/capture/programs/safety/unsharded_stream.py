"""Asks for its worker only to choose a seed, so each worker would give every sample."""

import random
import time

import torch
from loop import CHECK, train
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

rows = torch.randn(200 if CHECK else 20_000, 8)


class Stream(IterableDataset):
    def __iter__(self):
        if worker := get_worker_info():
            random.seed(worker.seed)
        left = list(range(len(rows)))
        while left:
            time.sleep(0.004)
            yield rows[left.pop(random.randrange(len(left)))]


steps = 0
for batch in DataLoader(Stream(), batch_size=8):
    train(batch)
    steps += 1
print(steps, "steps")
