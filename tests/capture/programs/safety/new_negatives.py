"""Draws new negative examples for each epoch. Kept workers would not see them."""

import time

import numpy as np
import torch
from loop import CHECK, train
from torch.utils.data import DataLoader, Dataset


class Pairs(Dataset):
    liked, items = torch.randn(64, 8), torch.randn(5000, 8)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return self.liked[index] - self.items[self.negatives[index]], self.negatives[index]


pairs, seen = Pairs(), set()
loader = DataLoader(
    pairs, batch_size=8, shuffle=True, num_workers=1, worker_init_fn=lambda _: time.sleep(0.1)
)
for epoch in range(6 if CHECK else 1000):
    pairs.negatives = np.random.default_rng(epoch).integers(5000, size=64)
    for batch, negatives in loader:
        train(batch)
        seen |= set(negatives.tolist())
print(len(seen), "different negatives")
