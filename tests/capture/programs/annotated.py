"""Uses each annotation. With a folder as its argument, it records itself."""

import contextlib
import sys
import time

import torch

from whyidle.capture import annotate, annotate_modules, profile, step


@annotate("load", input=True)
def load():
    time.sleep(0.002)
    return torch.ones(2, 4)


model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
annotate_modules(model)
with profile(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
    for _ in range(50):
        with annotate("turn"):
            step()  # inside a range, which must not be cut by it
            batch = load()
            with annotate("compute"):
                model(batch)
