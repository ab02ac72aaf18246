"""torch's recipe for a compiled optimizer step. A profiler that starts inside it crashes the program."""

import time

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
step = torch.compile(lambda: optimizer.step(), backend="eager")
for _ in range(30):
    model(torch.ones(4)).sum().backward()
    step()
    time.sleep(0.012)
print("finished")
