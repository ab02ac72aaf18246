"""torch's recipe for a compiled optimizer step. Under whyidle 0.1.0 it hangs, aborts or segfaults."""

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
