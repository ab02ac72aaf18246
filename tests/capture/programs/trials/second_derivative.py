"""A physics-informed network. Compiling its model makes the backward pass raise."""

import torch
from loop import model, optimizer, start_clock

model.append(torch.nn.Tanh())
start_clock()
for _ in range(6000):
    points = torch.randn(16, 32, requires_grad=True)
    (slope,) = torch.autograd.grad(model(points).sum(), points, create_graph=True)
    optimizer.zero_grad()
    (slope - 1).square().mean().backward()
    optimizer.step()
