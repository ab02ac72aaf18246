"""The call to leave out has the training step as its argument."""

import time

from loop import CHECK, model, train


def log_metrics(loss):
    time.sleep(0.02)


for _ in range(20 if CHECK else 3000):
    log_metrics(train())
print(model[0].weight.sum().item())
