import tempfile

import torch
from models import model_and_data
from timing import FIX, steps


def save_checkpoint():
    with tempfile.TemporaryFile() as file:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)  # FAULT


model, data = model_and_data(12, 768, batch=16)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in steps(warm=4, period=100):
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
    if step % 100 == 99 and not FIX:
        save_checkpoint()
