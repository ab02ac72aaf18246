"""Nothing that can be switched makes it faster."""

import torch
from loop import start_clock, train

start_clock()
for batch in torch.utils.data.DataLoader(torch.randn(2400, 32), batch_size=8):
    train(batch, 0.03)
