"""Each step saves the whole history, and keeps half a megabyte for ever."""

import time

import torch
from loop import FIXED, start_clock, train

history = []


def save_history():
    history.append(bytearray(b"x") * 500_000)
    time.sleep(0.0001 * (1 if FIXED else len(history)))


start_clock()
for _ in range(450):
    time.sleep(0.008)
    train(torch.randn(16, 32))
    save_history()
