"""Collects garbage in each step, and has anomaly detection on."""

import gc

import torch
from loop import FIXED, model, start_clock, train

torch.autograd.set_detect_anomaly(not FIXED)
model.extend(torch.nn.Tanh() for _ in range(400))
start_clock()
for _ in range(200):
    train(torch.randn(16, 32))
    if not FIXED:
        gc.collect()
