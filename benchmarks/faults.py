"""The gain that whyidle promises for each planted fault, against a stopwatch. Exits with 1 if one is off.

python benchmarks/faults.py [NAME...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from whyidle.analyze import analyze

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/capture/programs/faults"
TOLERANCE = 0.1
NAMES = [
    "slow_in_workers",
    "producer_thread",
    "thread_pool",
    "two_waits",
    "new_iterator",
    "automatic_gc",
    "too_many_threads",
    "one_core",
    "slows_down",
    "rollout",
    "checkpointed_layers",
    "many_threads",
]
ENVIRONMENT = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}


def seconds(*command):
    """Each program prints how long its loop took."""
    output = subprocess.check_output(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL)
    return float(output.split()[-2])


def error_of(name):
    program = [sys.executable, PROGRAMS / f"{name}.py"]
    plain, fixed = seconds(*program), seconds(*program, "fixed")
    with tempfile.TemporaryDirectory() as folder:
        seconds(sys.executable, "-m", "whyidle.cli", "run", "-o", folder, "--", *program)
        first = analyze(folder).findings[0]
    measured = 1 - fixed / plain
    print(f"| `{name}` | {first.title} | {measured:.0%} | {first.share:.0%} |", flush=True)
    return abs(first.share - measured)


print("| program | first finding | measured gain | predicted |\n|---|---|---|---|")
sys.exit(max(map(error_of, sys.argv[1:] or NAMES)) > TOLERANCE)
