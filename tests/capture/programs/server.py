"""`server.py pool|per_request`: inference on threads. The time is in `preprocess`, which holds the GIL."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)).eval()


def preprocess():
    """Among threads, samples miss the last 5 ms of Python code. On any machine, this takes far longer."""
    total, end = 0, time.thread_time() + 0.025
    while time.thread_time() < end:
        for number in range(10_000):
            total += number * number


def handle(_):
    preprocess()
    with torch.inference_mode():
        return model(torch.randn(4, 256)).argmax(1).tolist()


if sys.argv[1] == "pool":
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(handle, range(400)))
else:
    for request in range(400):
        thread = threading.Thread(target=handle, args=(request,))
        thread.start()
        thread.join()
