"""What `whyidle run` does to a CPU loop of 5 ms steps. Exits with 1 if a time is off by over 5%.

python benchmarks/recording.py
"""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PAIRS = 9
TOLERANCE = 0.05
# It prints its mean step over the last half of the run, which is well after the recording.
LOOP = """
import sys, time, torch
layers, steps = int(sys.argv[1]), int(sys.argv[2])
model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(layers)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
batch = torch.ones(4, 16)
for step in range(steps):
    if step == steps // 2:
        began = time.perf_counter_ns()
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
print((time.perf_counter_ns() - began) / (steps - steps // 2))
"""
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def step_ns(layers, steps, before=()):
    command = [*before, sys.executable, "-c", LOOP, str(layers), str(steps)]
    return float(subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=True).stdout)


def measure(layers, steps):
    """The step of each plain run, each capture's true step, and the step after each recording."""
    plain, true, after = [], [], []
    for _ in range(PAIRS):
        plain.append(step_ns(layers, steps))
        with tempfile.TemporaryDirectory() as folder:
            whyidle = [sys.executable, "-m", "whyidle.cli", "run", "-o", folder, "--"]
            after.append(step_ns(layers, steps, whyidle))
            (trace,) = json.loads(Path(folder, "capture.json").read_text())["traces"]
            true.append(statistics.mean(trace["unprofiled_step_ns"]))
    return plain, true, after


def show(name, times, plain):
    """By the best run, since whatever else the machine does can only add time."""
    error = min(times) / min(plain) - 1
    spread = f"median {statistics.median(times) / 1e6:.3f}, worst {max(times) / 1e6:.3f}"
    print(f"  {name:<22}{min(times) / 1e6:7.3f} ms {error:+7.1%}   ({spread})")
    return abs(error)


layers = round(100 * 5e6 / step_ns(100, 200))
print(f"Python {platform.python_version()}; {layers} layers; the best of {PAIRS} runs of each, in turn")
plain, true, after = measure(layers, 800)
show("plain run", plain, plain)
errors = [show("capture's true step", true, plain), show("after the recording", after, plain)]
sys.exit(max(errors) > TOLERANCE)
