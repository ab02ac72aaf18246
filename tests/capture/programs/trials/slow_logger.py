"""A logging call takes half of each step. How much would leaving it out gain?"""

import time

import torch
from loop import FIXED, start_clock, train


def send_metrics():
    time.sleep(0.011)


start_clock()
for _ in range(400):
    train(torch.randn(16, 32))
    if not FIXED:
        send_metrics()
