"""What being sampled costs a DataLoader's worker. Exits with 1 if that is over 2%.

python benchmarks/workers.py
"""

import statistics
import subprocess
import sys
import tempfile

PAIRS = 5
TOLERANCE = 0.02
# The worker computes in Python without a break, so it loses all the CPU time that our thread in it takes.
# The program prints that time as a share of the worker's own, and the mean time of a sample.
PROGRAM = """
import time, torch
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 400
    def __getitem__(self, index):
        sum(number * number for number in range(200_000))
        return time.process_time(), time.thread_time(), time.perf_counter()
model = torch.nn.Identity()
clocks = [model(each) for each in torch.utils.data.DataLoader(Samples(), batch_size=None, num_workers=1)]
process, thread, wall = (last - first for first, last in zip(clocks[0], clocks[-1]))
print(process / thread - 1, wall / len(clocks))
"""


def measure(*before):
    output = subprocess.check_output([*before, sys.executable, "-c", PROGRAM], stderr=subprocess.DEVNULL)
    return [float(word) for word in output.split()]


def pair():
    with tempfile.TemporaryDirectory() as folder:
        return *measure(), *measure(sys.executable, "-m", "whyidle.cli", "run", "-o", folder, "--")


plain_others, plain, others, recorded = zip(*(pair() for _ in range(PAIRS)), strict=True)
cost = statistics.median(others) - statistics.median(plain_others)
print(f"CPU time of whyidle's thread, as a share of the worker's (the median of {PAIRS} runs): {cost:.2%}")
print(f"A sample, in the best run: {min(recorded) * 1e3:.2f} ms, plain {min(plain) * 1e3:.2f} ms")
sys.exit(cost > TOLERANCE)
