"""Can `whyidle try` be trusted? Exits with 1 if not.

python benchmarks/trials.py patches    is the patched program as fast as the trial said?
python benchmarks/trials.py itself     how often is a program called faster than itself?
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from whyidle.capture.sandbox.opening import opened
from whyidle.capture.trials.plan import Plan
from whyidle.trials.contest import Arm, Contests
from whyidle.trials.edits import Edit
from whyidle.trials.runner import Runner

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/capture/programs/trials"
CASES = {"no_workers": [], "two_faults": [], "slow_logger": ["--fix", "skip=send_metrics"]}
TOLERANCE, TURNS = 0.1, 2
CONTESTS, MOST_FALSE = 60, 1 / 20
# It computes, so it feels all of the machine's noise; and it has no framework, so it starts at once.
BUSY_LOOP = """
from whyidle.capture import step
while True:
    sum(number * number for number in range(50_000))
    step()
"""


def seconds(folder, name):
    """Each program prints how long its loop took."""
    return float(subprocess.check_output([sys.executable, f"{name}.py"], cwd=folder).split()[-2])


def error_of(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder, began = shutil.copytree(PROGRAMS, Path(scratch, "patched")), time.monotonic()
        line = ["try", "--json", "--patch", "fix.diff", *CASES[name], "--", sys.executable, f"{name}.py"]
        done = subprocess.run(
            [sys.executable, "-m", "whyidle.cli", *line], cwd=folder, capture_output=True, check=True
        )
        answer, starts = json.loads(done.stdout), len(re.findall(rb"to go\)|: recording ", done.stderr))
        took = time.monotonic() - began
        subprocess.run(["git", "apply", "fix.diff"], cwd=folder, check=True)
        gain = 1 - statistics.fmean(seconds(folder, name) / seconds(PROGRAMS, name) for _ in range(TURNS))
    kept = ", ".join(trial["title"] for trial in answer["trials"] if trial["kept"])
    print(f"| `{name}` | {kept} | {starts} | {took:.0f} s | {answer['gain']:.0%} | {gain:.0%} |", flush=True)
    return abs(answer["gain"] - gain)


def patches():
    print("| program | kept | starts | time taken | gain in the trial | gain of the patch |")
    print("|---" * 6 + "|")
    return max(map(error_of, CASES)) > TOLERANCE


def itself():
    edit, gains = Edit((sys.executable, "-c", BUSY_LOOP)), []
    with opened() as found:
        contests = Contests(Runner(found, 0), Plan("marks", 60, 10, limit=60), 1)
        for _ in range(CONTESTS):
            recorded = Arm("in place of a recording", edit)
            contests.start(recorded)
            gains.append(
                contests.settle(Arm("one", edit, expected_ns=recorded.step_ns), Arm("the same", edit))
            )
    faster, runs = (
        sum(gain.outcome == "faster" for gain in gains),
        statistics.fmean(gain.runs for gain in gains),
    )
    print(f"Called faster than itself in {faster} of {CONTESTS} trials, of {runs:.1f} runs on average.")
    return faster >= MOST_FALSE * CONTESTS


sys.exit({"patches": patches, "itself": itself}[sys.argv[1]]())
