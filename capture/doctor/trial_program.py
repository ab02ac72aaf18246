"""The program of `whyidle doctor --trial`: a small model whose batches are slow to come.

    python trial_program.py FRAMEWORK          makes one step, and prints whether that was on a GPU
    python trial_program.py FRAMEWORK SECONDS  trains with the fault, which then lasts that long

A copy of it runs in the user's Python, so it imports nothing of whyidle's.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any, Callable

LAYERS, WIDTH, BATCH = 16, 64, 32
LONGEST_RUN = 30.0  # seconds; whyidle stops it sooner

Step = Callable[[], Any]  # trains on one batch, and waits for the loss


def torch_step() -> tuple[Step, bool]:
    """The step, and whether it runs on a GPU."""
    import torch

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.ones(BATCH, WIDTH, device=device)

    def train() -> Any:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return train, device == "cuda"


def jax_step() -> tuple[Step, bool]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the GPU may be in use
    import jax

    def loss_of(layers: Any) -> Any:
        values = jax.numpy.ones((BATCH, WIDTH))
        for layer in layers:
            values = jax.numpy.tanh(values @ layer)
        return values.mean()

    gradient = jax.jit(jax.value_and_grad(loss_of))
    layers = [jax.numpy.eye(WIDTH) for _ in range(LAYERS)]
    return lambda: float(gradient(layers)[0]), jax.default_backend() == "gpu"


def tensorflow_step() -> tuple[Step, bool]:
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # the GPU may be in use
    import tensorflow as tf

    layers = [tf.Variable(tf.eye(WIDTH)) for _ in range(LAYERS)]

    def forward() -> Any:
        values = tf.ones((BATCH, WIDTH))
        for layer in layers:
            values = tf.tanh(values @ layer)
        return tf.reduce_mean(values)

    compiled = tf.function(forward)
    return lambda: float(compiled()), bool(tf.config.list_physical_devices("GPU"))


def fetch_batch(seconds: float) -> None:
    time.sleep(seconds)


def main(framework: str, fault: str | None = None) -> None:
    train, on_gpu = {"torch": torch_step, "jax": jax_step, "tensorflow": tensorflow_step}[framework]()
    train()  # the first step compiles, and loads kernels
    if fault is None:
        return print("\nwhyidle-probe " + json.dumps({"on_gpu": on_gpu}))
    end, seconds = time.monotonic() + LONGEST_RUN, float(fault)
    while time.monotonic() < end:
        if seconds:
            fetch_batch(seconds)
        train()


if __name__ == "__main__":
    main(*sys.argv[1:])
