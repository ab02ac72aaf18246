"""Only the first of twelve epochs is slow. Workers that start anew would make every epoch slow."""

import time

import torch
from loop import train
from torch.utils.data import DataLoader, Dataset

decoded = torch.zeros(1).share_memory_()


class Cached(Dataset):
    cache = {}  # noqa: RUF012

    def __len__(self):
        return 640

    def __getitem__(self, index):
        if index not in self.cache:
            time.sleep(0.008)
            decoded.add_(1)
            self.cache[index] = torch.full((8,), index / 640)
        return self.cache[index]


loader = DataLoader(Cached(), batch_size=8, shuffle=True)
for _ in range(12):
    for batch in loader:
        train(batch, seconds=0.005)
print("each sample is decoded about once:", decoded.item() < 2 * 640)
