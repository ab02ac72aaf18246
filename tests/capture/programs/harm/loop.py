"""A small training loop for the programs in this folder."""

import time

import torch

torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(20)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def step(seconds=0.01):
    optimizer.zero_grad()
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    time.sleep(seconds)


def is_profiled():
    return torch._C._autograd._profiler_enabled()
