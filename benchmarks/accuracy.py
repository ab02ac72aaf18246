"""How near is a promised gain to the real one? Prints the table of docs/accuracy.md.

    python benchmarks/accuracy.py [--quick] [PROGRAM...]

Each program in programs/ has one planted fault, or none. It is timed with no profiler, recorded, and timed
with its fix. A fix that `whyidle try` has is tried too.
With no GPU, only the programs whose fault needs none are run, with a smaller model.
Exits with 1 if a program fails, its fault is not found, or a gain is off by over 10 points.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PROGRAMS = Path(__file__).parent / "programs"
WHYIDLE = [sys.executable, "-m", "whyidle.cli"]
TOLERANCE = 0.1
NEIGHBOUR_STARTS = 15  # seconds


class Case(NamedTuple):
    program: str
    fix_in_words: str
    finding: str | None  # a pattern for the finding that names the fix; None if there is nothing to gain
    fix: str = "fixed"
    needs_gpu: bool = True
    quick: bool = False
    watch: int = 0  # seconds of steps to record beyond the profile, for a fault that is rare
    trial: str = ""  # the same fix, for `whyidle try --fix`


GRAPHS = "CUDA graph|reduce-overhead"
CASES = [
    Case("small_transformer", "One CUDA graph a step", GRAPHS, quick=True, trial="cuda_graphs"),
    Case("deep_inference", "A CUDA graph", GRAPHS, trial="cuda_graphs"),
    Case("just_keeping_up", "A CUDA graph", None),
    Case("harmless_item", "Remove `.item()`", None, quick=True),
    Case("loader_no_workers", "8 loader workers", "num_workers", trial="workers=8"),
    Case("numpy_augment", "FFTs on the GPU", '"function": "augment"', quick=True),
    Case("item_stops_overlap", "Remove the sort", '"function": "pick_hard_samples"', "host_code"),
    Case("item_stops_overlap", "Remove `.item()`", '"id": "sync"', "sync"),
    Case("gradient_norms", "One grouped norm", '"function": "gradient_norm"'),
    Case("nan_checks", "Remove the hook", '"function": "check"', quick=True, trial="skip=check"),
    Case(
        "optimizer_loop", "`fused=True`", "fused=True", needs_gpu=False, quick=True, trial="fused_optimizer"
    ),
    Case("default_device", "No default device", "set_default_device", needs_gpu=False),
    Case("pageable_batches", "Pinned memory", "pin_memory", quick=True),
    Case("unpinned_loader", "`pin_memory=True`", "pin_memory", trial="pin_memory"),
    Case("cudnn_tuning", "No tuning", r"cudnn\.benchmark", trial="no_cudnn_benchmark"),
    Case("empty_cache", "Remove the call", "empty_cache", trial="no_empty_cache"),
    Case(
        "garbage_collection",
        "Remove the call",
        r"gc\.collect",
        needs_gpu=False,
        quick=True,
        trial="no_gc_collect",
    ),
    Case("launch_blocking", "Unset the variable", "CUDA_LAUNCH_BLOCKING", trial="no_launch_blocking"),
    Case(
        "anomaly_detection",
        "Turn it off",
        "set_detect_anomaly",
        needs_gpu=False,
        trial="no_anomaly_detection",
    ),
    Case("busy_thread", "Stop the thread", "GIL", needs_gpu=False),
    Case("frequent_checkpoints", "No checkpoints", '"function": "save_checkpoint"', watch=20),
    Case("shared_gpu", "Stop the other process", '"id": "shared_gpu"'),
    Case("left_on_cpu", "Move the model", '"id": "model_on_cpu"'),
    Case("tiny_model", "Use the CPU", '"id": "too_small_for_gpu"'),
    Case("full_precision", "TF32", "set_float32_matmul_precision", "tf32", trial="tf32"),
    Case("full_precision", "bfloat16", r"torch\.autocast", "bf16", trial="autocast"),
    Case("written_out_attention", "The fused call", "scaled_dot_product_attention"),
]


class Program:
    """It is timed and recorded once, however many fixes it has."""

    def __init__(self, case, device, scratch):
        self.command = [sys.executable, str(PROGRAMS / f"{case.program}.py")]
        self.environment, self.scratch = {**os.environ, "DEVICE": device, "FIX": ""}, scratch
        if device == "cpu":  # threads that wait for each other make small ops' times erratic
            self.environment["OMP_NUM_THREADS"] = "1"
        capture = str(scratch / case.program)
        with self._neighbour() if case.program == "shared_gpu" else contextlib.nullcontext():
            self.step_ns = self.time()
            self._run(
                [*WHYIDLE, "run", "-o", capture, "--stop", "--watch", str(case.watch), "--", *self.command]
            )
        self.findings = json.loads(self._run([*WHYIDLE, "report", capture, "--json"]))["findings"]

    def time(self, fix=""):
        """The median of three rounds."""
        result = self.scratch / "rounds.json"
        self._run(self.command, FIX=fix, MEASURE=str(result))
        return statistics.median(json.loads(result.read_text()))

    def try_fix(self, fix):
        """Its gain, or None if it was not kept."""
        [trial] = json.loads(self._run([*WHYIDLE, "try", "--json", "--fix", fix, "--", *self.command]))[
            "trials"
        ]
        return trial["gain"] if trial["kept"] else None

    def _run(self, command, **variables):
        environment = {**self.environment, **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    @contextlib.contextmanager
    def _neighbour(self):
        """The fault is a second copy of the program on the same GPU."""
        with subprocess.Popen(self.command, env=self.environment) as process:
            try:
                time.sleep(NEIGHBOUR_STARTS)
                yield
            finally:
                process.terminate()


def predict(case, findings, measured):
    """The cell of the table, and whether it is right."""
    if case.finding is None:  # a busy GPU may still be told how to compute faster
        shares = [each["share"] or 0 for each in findings if each["id"] in ("dispatch", "sync", "host_code")]
        return (f"{max(shares):.0%}" if shares else "no finding"), max(
            shares, default=0
        ) <= measured + TOLERANCE
    found = next((each for each in findings if re.search(case.finding, json.dumps(each))), None)
    if found is None or found["share"] is None:
        return "not found", False
    return f"{found['share']:.0%}", abs(found["share"] - measured) <= TOLERANCE


def choose_cases(device):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help="run only these")
    parser.add_argument("--quick", action="store_true", help="run only seven programs of different kinds")
    options = parser.parse_args()
    if unknown := set(options.programs) - {case.program for case in CASES}:
        parser.error(f"there is no program {unknown.pop()}")
    for case in CASES:
        if (options.programs and case.program not in options.programs) or (options.quick and not case.quick):
            continue
        if case.needs_gpu and device == "cpu":
            print(f"{case.program} is left out: it needs a GPU.", file=sys.stderr)
        elif case.program == "loader_no_workers" and not importlib.util.find_spec("torchvision"):
            print(f"{case.program} is left out: it needs torchvision.", file=sys.stderr)
        else:
            yield case


def find_device():
    """Asked in another process, so that this one takes none of the GPU's memory."""
    gpu = "torch.cuda.get_device_name() if torch.cuda.is_available() else ''"
    code = f"import torch; print({gpu}, torch.__version__)"
    name, _, version = subprocess.check_output([sys.executable, "-c", code], text=True).rpartition(" ")
    return ("cuda" if name else "cpu"), f"{name or 'No GPU'}, {os.cpu_count()} cores, torch {version.strip()}"


def main():
    device, machine = find_device()
    cases, programs, right = list(choose_cases(device)), {}, 0
    print(f"{machine}\n\n| program | fix | true step, ms | measured gain | predicted | in a trial |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            try:
                if case.program not in programs:
                    programs[case.program] = Program(case, device, Path(scratch))
                program = programs[case.program]
                measured = 1 - program.time(case.fix) / program.step_ns
                tried = program.try_fix(case.trial) if case.trial else None
            except subprocess.CalledProcessError as error:
                print(f"| `{case.program}` | {case.fix_in_words} | **failed** | | | |", flush=True)
                print(error.stderr[-2000:], file=sys.stderr)
                continue
            cell, is_right = predict(case, program.findings, measured)
            trial = "" if not case.trial else "not kept" if tried is None else f"{tried:.0%}"
            right += is_right and (not case.trial or abs((tried or 0) - measured) <= TOLERANCE)
            figures = f"{program.step_ns / 1e6:.3g} | {measured:.0%} | {cell if is_right else f'**{cell}**'}"
            print(f"| `{case.program}` | {case.fix_in_words} | {figures} | {trial} |", flush=True)
    print(f"\n{right} of {len(cases)} are within {TOLERANCE * 100:g} points.")
    return int(right < len(cases) or not cases)


if __name__ == "__main__":
    sys.exit(main())
