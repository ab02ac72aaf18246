import torch
from timing import DEVICE, FIX, steps

if not FIX:
    torch.set_default_device(DEVICE)  # FAULT
layers = [torch.nn.Linear(2, 32), *(torch.nn.Linear(32, 32) for _ in range(8)), torch.nn.Linear(32, 1)]
model = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh()))).to(DEVICE)
points = torch.rand(512, 2).to(DEVICE).requires_grad_()
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
for _ in steps():
    optimizer.zero_grad()
    u = model(points)
    (slope,) = torch.autograd.grad(u.sum(), points, create_graph=True)
    sum((slope[at::32, 0] * u[at::32, 0] - slope[at::32, 1]).square().mean() for at in range(32)).backward()
    optimizer.step()
