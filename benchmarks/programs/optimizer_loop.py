import torch
from models import model_and_data
from timing import FIX, steps

model, data = model_and_data(24, 512, batch=24)
optimizer = torch.optim.AdamW(model.parameters(), **({"fused": True} if FIX else {"foreach": False}))
for _ in steps():
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()  # FAULT
