"""An offline job waits for its own pool of threads. It is no server, and its waiting is slowness."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
from loop import FIXED, model, start_clock


def decode(index):
    time.sleep(0 if FIXED else 0.01)
    return torch.rand(32)


def write_rows(rows):
    time.sleep(0.025)


torch.set_grad_enabled(False)
start_clock()
with ThreadPoolExecutor(2) as pool:
    for _ in range(100):
        images = list(pool.map(decode, range(8)))
        write_rows(model(torch.stack(images)).tolist())
