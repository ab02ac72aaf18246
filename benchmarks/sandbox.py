"""What does the sandbox cost? Exits with 1 if a run takes 0.3 s longer in it, or reading is 5% slower.

That check leaves out small files that are in memory. Landlock's own test of an open costs more than 5% of it.

python benchmarks/sandbox.py [FILES]    in a project with that many data files; the default is a million
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from whyidle.capture.sandbox.choice import new_scratch
from whyidle.capture.sandbox.files import remove
from whyidle.capture.sandbox.run import SandboxedProgram
from whyidle.capture.sandbox.settings import LANDLOCK, OVERLAYS, Sandbox

MOST_ADDED, MOST_SLOWER = 0.3, 0.05
TURNS, SOURCE_FILES, PHOTOS, PHOTO_SIZE, SHARDS, SHARD_SIZE = 15, 300, 3000, 110_000, 20, 20_000_000
# Each prints the seconds that one round takes, at best.
TIMES = """
import os, sys, time
def read(path):
    with open(path, "rb") as file:
        file.read()
def append(path):
    open("log", "a").close()
job, paths = globals()[sys.argv[1]], [entry.path for entry in os.scandir(sys.argv[2])]
def once():
    for path in paths * ("disk" in sys.argv):
        descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)
    began = time.perf_counter()
    for path in paths:
        job(path)
    return (time.perf_counter() - began) / len(paths)
print(min(once() for _ in range(5)))
"""
LOADER = """
import time, torch
batches = iter(torch.utils.data.DataLoader([(torch.ones(8), 1)] * 1100, num_workers=1))
for number, _ in enumerate(batches):
    if number == 99:
        began = time.perf_counter()
print((time.perf_counter() - began) / 1000)
"""
JOBS = {
    "reading 110 kB from disk": [TIMES, "read", "data/photos", "disk"],
    "reading 20 MB from disk": [TIMES, "read", "data/shards", "disk"],
    "reading 20 MB that are in memory": [TIMES, "read", "data/shards"],
    "opening and reading 110 kB that are in memory": [TIMES, "read", "data/photos"],
    "opening a file to write": [TIMES, "append", "data/photos"],
    "a batch from a loader's worker": [LOADER],
}


def make_project(data_files):
    for number in range(data_files):
        if number % 1000 == 0:
            os.makedirs(folder := f"data/train/{number // 1000}")
        open(f"{folder}/{number}.jpg", "w").close()
    for folder, suffix, count, size in (
        ("source", "py", SOURCE_FILES, 5000),
        ("data/photos", "jpg", PHOTOS, PHOTO_SIZE),
        ("data/shards", "tar", SHARDS, SHARD_SIZE),
    ):
        os.makedirs(folder)
        for number in range(count):
            Path(folder, f"{number}.{suffix}").write_bytes(os.urandom(size))
    os.sync()


def run(sandbox, *words):
    """Returns the seconds from the first preparation to the end of clearing up, and the program's output."""
    command, began = [sys.executable, "-c", *words], time.perf_counter()
    if sandbox is None:
        output = subprocess.check_output(command)
    else:
        with tempfile.TemporaryDirectory(dir=sandbox.scratch) as shared, tempfile.TemporaryFile() as log:
            started = SandboxedProgram(sandbox, command, os.environ, Path(shared), log)
            assert started.process.wait() == 0, started.news()
            started.clear_up()
            log.seek(0)
            output = log.read()
    return time.perf_counter() - began, output


def medians(sandboxes, measure, turns=TURNS):
    return [
        statistics.median(each)
        for each in zip(*([*map(measure, sandboxes)] for _ in range(turns)), strict=True)
    ]


def empty_runs(name, sandboxes, turns=TURNS):
    """Returns the seconds that the slower sandbox adds."""
    plain, *others = medians(sandboxes, lambda sandbox: run(sandbox, "")[0], turns)
    print(f"| {name} |", *(f"{each:.2f} s |" for each in (plain, *others)))
    return max(others) - plain


def main():
    scratch = new_scratch()
    with tempfile.TemporaryDirectory() as project:
        os.chdir(project)
        make_project(data_files := int(sys.argv[1]) if sys.argv[1:] else 10**6)
        sandboxes = [None, *(Sandbox(kind, scratch, os.getcwd()) for kind in (OVERLAYS, LANDLOCK))]
        print("| | no sandbox | overlays | Landlock |\n|---|---|---|---|")
        is_missed = empty_runs("an empty run", sandboxes) > MOST_ADDED
        for name, words in JOBS.items():
            turns = 5 if words == [LOADER] else TURNS
            plain, *others = medians(
                sandboxes, lambda each, w=words: json.loads(run(each, *w)[1].split()[-1]), turns
            )
            print(
                f"| {name} | {1e6 * plain:.1f} us |",
                *(f"{1e6 * each:.1f} us ({each / plain - 1:+.0%}) |" for each in others),
            )
            is_missed |= name.startswith("reading") and max(others) > (1 + MOST_SLOWER) * plain
        for number in range(data_files):
            os.rename(f"data/train/{number // 1000}/{number}.jpg", f"{number}.jpg")
        empty_runs("the first run with all data files in the working folder", sandboxes, turns=1)
        is_missed |= empty_runs("each later one", sandboxes) > MOST_ADDED
    remove(scratch)
    return is_missed


sys.exit(main())
