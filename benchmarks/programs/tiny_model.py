import torch
from timing import FIX, steps

device = "cpu" if FIX else "cuda"
model, x, y = (
    torch.nn.Linear(8, 1).to(device),
    torch.randn(8, 8, device=device),
    torch.randn(8, 1, device=device),
)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in steps():
    loss = torch.nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    latest = loss.item()
