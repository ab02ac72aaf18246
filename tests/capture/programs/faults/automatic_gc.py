"""A large, long-lived heap makes Python's own collections long."""

import collections
import gc

import torch
from loop import FIXED, start_clock, train

gc.disable()
index = [[n] for n in range(1_000_000)]
if not FIXED:
    gc.enable()
recent = collections.deque(maxlen=30)


def remember():
    recent.append([[] for _ in range(5000)])


start_clock()
for _ in range(2000):
    remember()
    train(torch.ones(16, 32))
