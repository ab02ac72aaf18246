import torch
from models import model_and_data
from timing import FIX, steps

torch.autograd.set_detect_anomaly(not FIX)  # FAULT
model, data = model_and_data(3, 768, batch=32)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in steps(warm=4):
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
