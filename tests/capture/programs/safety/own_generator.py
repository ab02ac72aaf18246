"""The dataset has its own random generator. Each worker would start from a copy of it, in every epoch."""

import time

import numpy as np
import torch
from loop import CHECK, train
from torch.utils.data import DataLoader, Dataset


class Noisy(Dataset):
    rows, random = torch.randn(160, 8), np.random.default_rng(0)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        time.sleep(0.004)
        noise = torch.from_numpy(self.random.normal(size=8))
        return self.rows[index] + 0.5 * noise.float(), noise[0]


loader, seen = DataLoader(Noisy(), batch_size=8, shuffle=True), set()
for _ in range(3 if CHECK else 500):
    for batch, noise in loader:
        train(batch)
        seen |= set(noise.tolist())
print(len(seen), "different augmentations")
