"""Can `whyidle try` be trusted? Exits with 1 if not.

python benchmarks/trials.py patches    is the patched program as fast as the trial said?
python benchmarks/trials.py itself     how often is a program called faster than itself?
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from whyidle.analyze.trials.losses import Likeness
from whyidle.capture.sandbox.opening import opened
from whyidle.capture.trials.fixes import FIXES
from whyidle.capture.trials.plan import Plan
from whyidle.cli.trying.contest import Contest
from whyidle.cli.trying.runner import Runner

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
        answer = json.loads(subprocess.check_output([sys.executable, "-m", "whyidle.cli", *line], cwd=folder))
        took = time.monotonic() - began
        subprocess.run(["git", "apply", "fix.diff"], cwd=folder, check=True)
        gain = 1 - statistics.fmean(seconds(folder, name) / seconds(PROGRAMS, name) for _ in range(TURNS))
    kept = ", ".join(trial["title"] for trial in answer["trials"] if trial["kept"])
    print(f"| `{name}` | {kept} | {took:.0f} s | {answer['gain']:.0%} | {gain:.0%} |", flush=True)
    return abs(answer["gain"] - gain)


def patches():
    print("| program | kept | time taken | gain in the trial | gain of the patch |\n|---|---|---|---|---|")
    return max(map(error_of, CASES)) > TOLERANCE


class Plain(Runner):
    def time(self, plan):
        """Every run has the fix, so the two sides are the same program."""
        return super().time(plan._replace(fixes=[("freeze_gc", "")]))


class TimingOnly(Contest):
    def likeness(self):
        return Likeness("identical")  # the loop has no loss


def itself():
    plan, gains = Plan([], "marks", 60, 10, limit=60), []
    with opened() as found:
        runner = Plain((sys.executable, "-c", BUSY_LOOP), 0, found.required())
        for _ in range(CONTESTS):
            contest = TimingOnly(runner, plan, FIXES["freeze_gc"]())
            contest.settle()
            gains.append(contest.gain())
    faster, runs = (
        sum(gain.outcome == "faster" for gain in gains),
        statistics.fmean(gain.runs for gain in gains),
    )
    print(f"Called faster than itself in {faster} of {CONTESTS} trials, of {runs:.1f} runs on average.")
    return faster >= MOST_FALSE * CONTESTS


sys.exit({"patches": patches, "itself": itself}[sys.argv[1]]())
