import numpy as np
import torch
from models import transformer
from timing import FIX, steps

signals = np.random.default_rng(0).normal(size=(32, 256, 512)).astype("float32")


def augment(batch):
    return np.stack([np.fft.irfft(np.fft.rfft(one) * 0.9).astype("float32") for one in batch])  # FAULT


model = transformer(6, 512)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
on_gpu = torch.from_numpy(signals).cuda()
for _ in steps():
    batch = (
        torch.fft.irfft(torch.fft.rfft(on_gpu) * 0.9) if FIX else torch.from_numpy(augment(signals)).cuda()
    )
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
