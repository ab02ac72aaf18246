"""A daemon thread makes the steps, and the main thread returns while they are profiled."""

import itertools
import threading
import time

import torch

torch.set_num_threads(1)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
done = threading.Event()


def train():
    profiled = 0
    for turn in itertools.count():
        model(torch.ones(8)).sum().backward()
        optimizer.step()
        profiled += torch._C._autograd._profiler_enabled()
        if profiled == 3 or turn == 150:
            done.set()
        time.sleep(0.02)


threading.Thread(target=train, daemon=True).start()
done.wait()
print("finished")
