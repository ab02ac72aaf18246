"""A thread decodes for 45 ms a batch, and the main thread writes for 30 ms. Decoding is the limit."""

import queue
import threading
import time

import torch
from loop import FIXED, model, start_clock

batches = queue.Queue(4)


def decode_frames():
    time.sleep(0 if FIXED else 0.045)
    return torch.rand(8, 32)


def produce():
    for _ in range(150):
        batches.put(decode_frames())
    batches.put(None)


def write_rows(rows):
    time.sleep(0.03)


torch.set_grad_enabled(False)
start_clock()
threading.Thread(target=produce, daemon=True).start()
while (batch := batches.get()) is not None:
    write_rows(model(batch).tolist())
