"""One linear layer, with .item() in the loop.

The fault: each step is a few numbers' worth of work, so its time goes into starting ops, and on a GPU
.item() waits for them too. With --fixed the same samples go in large batches, and the loss is read once.
"""

import argparse
import time

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
inputs = torch.randn(131_072, 8, device=device)
targets = inputs.sum(dim=1, keepdim=True)
batch = 1024 if args.fixed else 8

model = torch.nn.Linear(8, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
began = time.perf_counter()
for first in range(0, len(inputs), batch):
    loss = torch.nn.functional.mse_loss(model(inputs[first : first + batch]), targets[first : first + batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if not args.fixed:
        latest = loss.item()
print(f"loss {loss.item():.2g} after {time.perf_counter() - began:.2f} s")
