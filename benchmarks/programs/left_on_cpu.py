import torch
from timing import FIX, steps

device = "cuda" if FIX else "cpu"  # FAULT
model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(6))).to(device)
data = torch.randn(1024, 1024, device=device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in steps():
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
