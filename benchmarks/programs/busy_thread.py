import json
import threading

import torch
from models import model_and_data
from timing import FIX, steps


def upload_metrics():
    while True:
        json.loads(json.dumps([{"step": n, "loss": n / 7} for n in range(200)]))  # FAULT


model, data = model_and_data(2, 768, batch=64)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
if not FIX:
    threading.Thread(target=upload_metrics, daemon=True).start()
for _ in steps(warm=2):
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
