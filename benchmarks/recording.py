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
# It prints its mean step in two stretches of 100: where whyidle times steps, and well after the recording.
LOOP = """
import sys, time, torch
model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(int(sys.argv[1]))])
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
batch, ends = torch.ones(4, 16), []
for _ in range(600):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    ends.append(time.perf_counter_ns())
print((ends[105] - ends[5]) / 100, (ends[-1] - ends[-101]) / 100)
"""
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def early_and_late(layers, before=()):
    command = [*before, sys.executable, "-c", LOOP, str(layers)]
    return [
        float(word)
        for word in subprocess.check_output(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL).split()
    ]


def true_and_late(layers):
    with tempfile.TemporaryDirectory() as folder:
        _, late = early_and_late(layers, [sys.executable, "-m", "whyidle.cli", "run", "-o", folder, "--"])
        (trace,) = json.loads(Path(folder, "capture.json").read_text())["traces"]
    return statistics.mean(trace["unprofiled_step_ns"]), late


def compare(name, recorded, plain):
    """By the best run of each, since whatever else the machine does can only add time."""
    error = min(recorded) / min(plain) - 1
    print(f"  {name:<22}{min(recorded) / 1e6:.2f} ms, plain {min(plain) / 1e6:.2f} ms: {error:+.1%}", end="")
    print(f"   (worst runs: {max(recorded) / 1e6:.2f} and {max(plain) / 1e6:.2f} ms)")
    return abs(error)


layers = round(100 * 5e6 / min(early_and_late(100)))
print(f"Python {platform.python_version()}; {layers} layers; the best of {PAIRS} runs of each, in turn")
runs = [(*early_and_late(layers), *true_and_late(layers)) for _ in range(PAIRS)]
plain_early, plain_late, true, late = zip(*runs, strict=True)
errors = [compare("capture's true step", true, plain_early), compare("after the recording", late, plain_late)]
sys.exit(max(errors) > TOLERANCE)
