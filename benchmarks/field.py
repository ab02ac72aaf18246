"""What does `whyidle try` alone gain on ordinary programs? It needs a GPU, and the programs' libraries.

python benchmarks/field.py [--minutes N] [NAME ...]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ.get("WHYIDLE_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))
PROGRAMS = DATA / "field/programs"
HELPERS = ("make_data", "graphed")


def times_as_fast(folder: Path, name: str, seconds: float) -> float | None:
    line = [sys.executable, "-m", "whyidle.cli", "try", "--json", "--", sys.executable, f"{name}.py"]
    began = time.monotonic()
    try:
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        print(f"{name}: not finished in the time that was left", flush=True)
        return None
    if done.returncode:
        print(f"{name}: failed\n{done.stderr[-1000:]}", flush=True)
        return None
    answer = json.loads(done.stdout)
    factor = answer["step_ns"] / answer["fixed_step_ns"]
    took = f"{time.monotonic() - began:.0f} s" + ("" if answer["on_gpu"] else ", with no GPU")
    print(f"{name}: {answer['gain']:.0%}, or {factor:.1f} times as fast, in {took}")
    for trial in answer["trials"]:
        gain = "" if trial["gain"] is None else f" {trial['gain']:.0%}"
        print(
            f"    {trial['fix']}: {'kept' if trial['kept'] else trial['outcome']}{gain}. {trial['reason']}",
            flush=True,
        )
    return float(factor)


def main() -> int:
    every = sorted(file.stem for file in PROGRAMS.glob("*.py") if file.stem not in HELPERS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(every)}")
    parser.add_argument(
        "--minutes", type=float, default=600, help="stop after this long, and sum up the rest"
    )
    given = parser.parse_args()
    if not every or set(given.names) - set(every):
        parser.error(f"no such program in {PROGRAMS}; WHYIDLE_TEST_DATA names the test data")
    names, end = given.names or every, time.monotonic() + 60 * given.minutes
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(PROGRAMS, Path(scratch, "programs"), copy_function=shutil.copyfile)
        folder.chmod(0o755)
        subprocess.run([sys.executable, "make_data.py"], cwd=folder, check=True)
        results = [
            times_as_fast(folder, name, left) for name in names if (left := end - time.monotonic()) > 0
        ]
    if factors := [each for each in results if each]:
        print(f"Geometric mean of {len(factors)}: {statistics.geometric_mean(factors):.2f} times as fast")
    return int(len(factors) < len(names))


if __name__ == "__main__":
    sys.exit(main())
