import torch
from models import transformer
from timing import FIX, steps

model, data = (
    transformer(6, 768, written_out=not FIX).bfloat16(),
    torch.randn(8, 2048, 768, device="cuda").bfloat16(),
)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in steps(warm=4):
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
