"""Times whyidle beside other tools, as whole processes, and checks its targets. For Linux and macOS.

python benchmarks/run.py [--old COMMAND] [CASE ...]
"""

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from inputs import BATCH_SIZE, Inputs

ROOT = Path(__file__).resolve().parent.parent
PARTS = Path(os.environ.get("WHYIDLE_TEST_PARTS", ROOT / ".parts"))
DATA = Path(os.environ.get("WHYIDLE_TEST_DATA", ROOT.parent / "shared"))
WHYIDLE = Path(sys.executable).with_name("whyidle")
TORCH_PYTHON = PARTS / "venv/bin/python"
PEERS = (["holistictraceanalysis==0.5.0", "torch-tb-profiler==0.4.3"], ["--no-deps", "gpu-idle==0.1.0"])
# A child's peak memory starts at its parent's, so a small process of its own starts and measures each job.
MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(status != 0)
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(name: str, *command: object, runs: int = 3, before: Callable[[], object] = time.time) -> Cost:
    """The median times and the highest peak memory."""
    costs = []
    for _ in range(runs):
        before()
        done = subprocess.run(
            [sys.executable, "-S", "-c", MEASURE, *map(str, command)],
            capture_output=True,
            text=True,
            env=os.environ | {"HTA_ALL_STEPS": "1"},
        )
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr[-2000:]}")
        costs.append(Cost(*map(float, done.stdout.split())))
    seconds, cpu = (statistics.median(getattr(c, key) for c in costs) for key in ("seconds", "cpu_seconds"))
    cost = Cost(seconds, cpu, max(c.megabytes for c in costs))
    print(f"{name:<58}{seconds:8.2f} s {cpu:8.2f} s of CPU {cost.megabytes:7.0f} MB", flush=True)
    return cost


class Benchmarks:
    def __init__(self, inputs: Inputs, old: Path | None) -> None:
        self.inputs, self.old = inputs, old
        self.missed = 0

    def target(self, what: str, value: float, at_least: float = 0, at_most: float = float("inf")) -> None:
        met = at_least <= value <= at_most
        self.missed += not met
        bound = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
        print(f"    {what}: {value:,.2f} ({bound}: {'met' if met else 'MISSED'})", flush=True)

    def report(self, name: str, trace: Path, *more: object, runs: int = 3) -> Cost:
        return measure(f"whyidle, {name}", WHYIDLE, "report", trace, "--json", *more, runs=runs)

    def against_old(self, ours: Cost, *words: object, at_most: float) -> None:
        """Seconds say little on another machine, so these targets are shares of an older version's time."""
        if self.old:
            theirs = measure("the older whyidle", self.old, *words, runs=1)
            self.target("share of that time", ours.seconds / theirs.seconds, at_most=round(at_most, 2))

    def json_load(self, trace: Path) -> Cost:
        return measure(
            "json.load of it", sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", trace
        )

    def peer(self, job: str, runs: int = 3) -> Cost:
        python = PARTS / "peers/bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", PARTS / "peers"], check=True)
            for packages in PEERS:
                subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        return measure(job, python, "-B", DATA / f"tools/peers/{job}_job.py", self.medium, runs=runs)

    @functools.cached_property
    def medium(self) -> Path:
        return self.inputs.tiled("ddp_nccl_a100", 25)

    @functools.cached_property
    def base(self) -> Cost:
        return self.report("220 MB", self.medium, runs=5)

    def peers(self) -> None:
        self.target("peak MB", self.base.megabytes, at_most=400)
        # This ratio is near its target and a shared machine's speed drifts, so the two take turns.
        ratios = [
            self.peer("hta", runs=1).seconds / self.report("220 MB", self.medium).seconds for _ in range(5)
        ]
        self.target("times faster, median of the turns", statistics.median(ratios), at_least=10)
        self.target("times faster", self.peer("gpu_idle").seconds / self.base.seconds, at_least=1)
        self.target("times faster", self.peer("torch_tb", runs=1).seconds / self.base.seconds, at_least=1)
        self.target("times faster", self.json_load(self.medium).seconds / self.base.seconds, at_least=1)

    def html(self) -> None:
        base, page = self.base, self.inputs.folder / "report.html"
        self.target(
            "seconds more",
            self.report("220 MB with HTML", self.medium, "-o", page).seconds - base.seconds,
            at_most=2,
        )
        self.target("MB of HTML", page.stat().st_size / 1e6, at_most=5)

    def large(self) -> None:
        base, plain = self.base, self.inputs.tiled("ddp_nccl_a100", 250)
        for name, trace in (("2.2 GB", plain), ("2.2 GB, gzip", self.inputs.compressed(plain))):
            cost = self.report(name, trace, runs=1)
            self.target("times the 220 MB time", cost.seconds / base.seconds, at_most=12)

    def steps(self) -> None:
        few, many = (self.report(f"{n:,} short steps", self.inputs.steps(n)) for n in (5_000, 50_000))
        self.target("times the CPU, for 10 times the steps", many.cpu_seconds / few.cpu_seconds, at_most=10)

    def stacks(self) -> None:
        trace = self.inputs.tiled("owlv2_h100", 4)
        ours = self.report("145 MB with deep stacks", trace)
        self.target("times faster", self.json_load(trace).seconds / ours.seconds, at_least=1)

    def damaged(self) -> None:
        base, cost = self.base, self.report("220 MB with an invalid name", self.inputs.damaged(self.medium))
        self.target("times the clean time", cost.seconds / base.seconds, at_most=2)

    def nsys(self) -> None:
        export = self.inputs.nsys()
        nsys = next(PARTS.glob("nsys/nsight-compute*/host/target-linux-x64/nsys"), None) or shutil.which(
            "nsys"
        )
        ours = self.report("nsys, 1 million kernels, 3 million ranges", export)
        self.against_old(ours, "report", export, "--json", at_most=1 / 2)
        with tempfile.TemporaryDirectory() as folder:  # nsys stats adds indexes to its input
            copy = shutil.copy(export, folder)
            theirs = measure(
                "nsys stats", nsys, "stats", "-r", "cuda_kern_exec_sum,nvtx_gpu_proj_sum", copy, runs=1
            )
        self.target("times faster", theirs.seconds / ours.seconds, at_least=1)

    def xplane(self) -> None:
        trace = self.inputs.xplane()
        self.report(f"{trace.stat().st_size / 1e6:.0f} MB xplane", trace)

    def wide(self) -> None:
        """The other commands, none of which should take much longer than a report of each input."""
        base, folder = self.base, self.inputs.folder
        stored = folder / "stored.duckdb"
        stored.unlink(missing_ok=True)
        jobs = {
            "220 MB, gzip": (1, "report", self.inputs.compressed(self.medium), "--json"),
            "220 MB, with --db": (1, "report", self.medium, "--json", "--db", stored),
            "sql on that --db file": (1, "sql", stored, "SELECT count(*) FROM kernels"),
            "compare of two such traces": (2, "compare", self.medium, self.medium, "--json"),
            "a capture": (1, "report", DATA / "field/lora_llama", "--json"),
        }
        for name, (inputs, *words) in jobs.items():
            cost = measure(f"whyidle, {name}", WHYIDLE, *words, runs=1)
            self.target("times the 220 MB time", cost.seconds / base.seconds, at_most=2 * inputs)

    def startup(self) -> None:
        bare = measure("import duckdb", sys.executable, "-c", "import duckdb", runs=11).seconds
        self.target(
            "times that", measure("whyidle --help", WHYIDLE, "--help", runs=11).seconds / bare, at_most=2
        )
        small = self.report("a small trace", self.inputs.real("torch/bert_h100.json.gz"), runs=11)
        self.target("times that", small.seconds / bare, at_most=8)

    def batch(self) -> None:
        traces, out = self.inputs.batch(), self.inputs.folder / "batch-output"
        clear = functools.partial(shutil.rmtree, out, ignore_errors=True)
        one, two = (
            measure(
                f"whyidle batch, 200 traces, --jobs {n}",
                WHYIDLE,
                "batch",
                traces,
                "-o",
                out,
                "--jobs",
                n,
                runs=1,
                before=clear,
            )
            for n in (1, 2)
        )
        print(f"    seconds of CPU a trace, with one job: {one.cpu_seconds / BATCH_SIZE:.2f}")
        clear()
        self.against_old(one, "batch", traces, "-o", out, "--jobs", 1, at_most=1 / 2)
        self.target("times faster", one.seconds / two.seconds, at_least=1.7)

    def ranks(self) -> None:
        few, many = (self.report(f"a job of {n} small ranks", self.inputs.job(n), runs=1) for n in (32, 256))
        self.against_old(many, "report", self.inputs.job(256), "--json", at_most=1 / 3)
        self.target("times the time, for 8 times the ranks", many.seconds / few.seconds, at_most=9)

    def after(self) -> None:
        """Sampling is most frequent for the first 10 s after the recording, and least from 50 s on."""
        for seconds in (0, 25, 50):
            with tempfile.TemporaryDirectory() as folder:
                program = [TORCH_PYTHON, "-B", ROOT / "benchmarks/tiny_step.py", str(seconds)]
                command = [WHYIDLE, "run", "-o", folder, "--", *program]
                printed = subprocess.check_output(command, stderr=subprocess.DEVNULL)
            print(f"a step of 1 ms, {seconds} s after the recording")
            self.target("percent slower", 100 * (float(printed) - 1), at_most=3)


CASES = (
    "peers",
    "html",
    "large",
    "steps",
    "stacks",
    "damaged",
    "nsys",
    "xplane",
    "wide",
    "startup",
    "batch",
    "ranks",
    "after",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--old", type=Path, help="the `whyidle` command of an older version, to compare with")
    given = parser.parse_args()
    cases = given.cases or CASES
    if unknown := set(cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not (DATA / "corpus").is_dir():
        parser.error(f"the test data is not in {DATA}; set WHYIDLE_TEST_DATA")
    benchmarks = Benchmarks(Inputs(DATA, PARTS / "benchmark-inputs"), given.old)
    for case in cases:
        getattr(benchmarks, case)()
    return int(benchmarks.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
