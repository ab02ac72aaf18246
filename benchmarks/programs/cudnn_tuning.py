import torch
from timing import FIX, steps

torch.backends.cudnn.benchmark = not FIX  # FAULT
model = torch.nn.Sequential(*[torch.nn.Conv1d(256, 256, 5) for _ in range(8)]).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in steps():
    optimizer.zero_grad()
    model(torch.randn(32, 256, 2000 + step % 2000, device="cuda")).square().mean().backward()
    optimizer.step()
