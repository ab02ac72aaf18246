"""Keeps a copy of its best model, and saves the whole model."""

import copy
import io
import time

import torch
from loop import CHECK


class Overhead(torch.nn.Module):
    def forward(self, x):
        if not torch.compiler.is_compiling():
            time.sleep(0.02)  # stands for what compiling removes
        return x


model = torch.nn.Sequential(torch.nn.Linear(8, 1), Overhead())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(60 if CHECK else 30_000):
    optimizer.zero_grad()
    (model(torch.randn(4, 8)) - 1).square().mean().backward()
    optimizer.step()
    time.sleep(0.005)
    if step == 10:
        best = copy.deepcopy(model)
torch.save(model, io.BytesIO())
print(f"{best(torch.ones(8)).item():.2f}")
