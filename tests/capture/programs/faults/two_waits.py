"""Two functions wait in each step. Each is worth its own time, and not the sum."""

import time

import torch
from loop import FIXED, start_clock, train


def send_metrics():
    time.sleep(0 if FIXED else 0.012)


def fetch_batch():
    time.sleep(0.009)
    return torch.randn(16, 32)


start_clock()
for _ in range(250):
    train(fetch_batch())
    send_metrics()
