import numpy as np
import torch
from models import mlp
from timing import FIX, steps

rng = np.random.default_rng(0)
scores = rng.normal(size=600_000)


def pick_hard_samples():
    return np.argsort(scores)[:16]


model, data = mlp(4, 4096), torch.randn(3072, 4096, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in steps():
    picked = None if FIX == "host_code" else pick_hard_samples()
    optimizer.zero_grad()
    loss = model(data).square().mean()
    loss.backward()
    optimizer.step()
    if FIX != "sync":
        latest = loss.item()  # FAULT
