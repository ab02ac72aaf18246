"""The number of workers is a flag, which must go on working."""

import argparse
import time

import torch
from loop import CHECK, train
from torch.utils.data import DataLoader, Dataset


class Remote(Dataset):
    def __len__(self):
        return 8 if CHECK else 40_000

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.full((8,), index % 7 / 7)


parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
options, _ = parser.parse_known_args(["--workers", "1"] if CHECK else None)
loader = DataLoader(Remote(), batch_size=4, num_workers=options.workers)
for batch in loader:
    train(batch)
print(loader.num_workers, "worker")
