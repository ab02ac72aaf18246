"""A program with its own cProfile, and a SIGTERM handler installed from C. Both must still work."""

import cProfile
import faulthandler
import os
import pstats
import signal
import time

import torch


def mark():
    pass


faulthandler.register(signal.SIGTERM, chain=False)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
with cProfile.Profile() as profile:
    for _ in range(60):
        mark()
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        time.sleep(0.012)
print(
    "calls counted:",
    sum(row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == "mark"),
    flush=True,
)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(0.3)
print("survived SIGTERM")
