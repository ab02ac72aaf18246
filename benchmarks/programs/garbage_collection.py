import gc

import torch
from models import model_and_data
from timing import FIX, steps

model, data = model_and_data(8, 768, batch=32)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in steps(warm=4):
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
    if not FIX:
        gc.collect()  # FAULT
