"""Reads its rows one by one. The tests have edits of it: some are right, and some only look so."""

import time

import torch
from loop import CHECK, model, train

rows = torch.randn(4096, 8)
targets = rows.sum(1, keepdim=True)


def read_row(index):
    time.sleep(0.001)
    return rows[index]


for _ in range(20 if CHECK else 30_000):
    picked = torch.randint(4096, (32,))
    batch = torch.stack([read_row(index) for index in picked])
    train(batch, targets[picked])
print(f"{model[0].weight.sum().item():.4f}")
