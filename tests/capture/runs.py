"""Runs programs under `whyidle run`, and reads what it leaves."""

import collections
import contextlib
import gzip
import json
import os
import socket
import sqlite3
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tests import parts
from whyidle.analyze import analyze

PROGRAMS = Path(__file__).parent / "programs"
TRAIN = PROGRAMS / "train.py"
HARM = PROGRAMS / "harm"
LONG_ENOUGH = 160  # steps of TRAIN in which even unsteady ones are timed and recorded
AT_ONCE = ("--warmup", 0, "--steps", 1000)  # records every step after the first


def environment(**more):
    return {**os.environ, "OMP_NUM_THREADS": "1", **{key: str(value) for key, value in more.items()}}


def run(folder, *words, code=0, env=None, **options):
    done = parts.whyidle(
        "run", "-o", folder, *words, env=environment(**env or {}), **{"timeout": 900, **options}
    )
    assert done.returncode == code, done.stderr
    return done


def run_as_plain(folder, command, *words, code=0, env=None, **options):
    """Record the command, and check that its output and exit code are those of a run without whyidle."""
    line = list(map(str, command))
    plain = subprocess.run(line, env=environment(**env or {}), capture_output=True, text=True, **options)
    assert plain.returncode == code, plain.stderr
    done = run(folder, *words, "--", *command, code=code, env=env, **options)
    assert done.stdout == plain.stdout
    return done


@contextlib.contextmanager
def started(folder, *words, env=None):
    """With no terminal, as in CI, so that a signal sent to whyidle has to be passed on."""
    line = [*parts.WHYIDLE, "run", "-o", *map(str, (folder, *words))]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(line, text=True, env=environment(**env or {}), start_new_session=True, **pipes)
    try:
        yield process
    finally:
        process.terminate()
        process.communicate(timeout=120)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def torchrun(ranks):
    """The launcher's command, for ranks that meet on loopback."""
    meeting = ["--rdzv_backend=static", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc_per_node={ranks}", *meeting]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def script(folder, text, name="program.py"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def description(folder):
    return json.loads((folder / "capture.json").read_text())


def only_trace(folder):
    (trace,) = description(folder)["traces"]
    return trace


def part_of(answer, name):
    """The longest part of a report's run with this name, or the longest pause of this kind."""
    found = answer["run"]["parts"]
    matching = [part for part in found if name in (part["part"], part["kind"])]
    assert matching, found
    return matching[0]


def samples_of(folder):
    return json.loads(gzip.decompress((folder / only_trace(folder)["samples"]).read_bytes()))


class Line(NamedTuple):
    frame: str  # its function's name in a trace
    number: int
    text: str | None
    cell: int | None
    in_python_call: bool


def lines_seen(folder, function=""):
    """The lines of the user's functions with this name that were sampled in the steps, busiest first."""
    stored, times = samples_of(folder), collections.Counter()
    for _, ns, step_row, threads, _ in stored["samples"]:
        for stack in (stored["stacks"][number] for number, *_ in threads if step_row is not None):
            for depth, (number, line) in enumerate(stack, 1):
                each = stored["functions"][number]
                if "text" in each and each["name"].endswith(function):
                    text = each["text"].get(str(line))
                    times[Line(each["name"], line, text, each["cell"], depth < len(stack))] += ns
    return [line for line, _ in times.most_common()]


def note_codes(folder):
    return [note["code"] for note in description(folder)["notes"]]


def events(folder, index=0):
    """Name, start and end of each event of a torch trace, or each NVTX range of an nsys export."""
    file = folder / description(folder)["traces"][index]["file"]
    if file.suffix == ".sqlite":
        with contextlib.closing(sqlite3.connect(file)) as db:
            return db.execute(
                "SELECT coalesce(text, value), start, end FROM NVTX_EVENTS "
                "LEFT JOIN StringIds ON id = textId WHERE end IS NOT NULL ORDER BY start"
            ).fetchall()
    document = json.loads(gzip.decompress(file.read_bytes()), strict=False)
    found = document["traceEvents"] if isinstance(document, dict) else document
    return sorted(
        ((e["name"], e["ts"], e["ts"] + e["dur"]) for e in found if e["ph"] == "X"), key=lambda e: e[1]
    )


def named(found, part):
    return [event for event in found if part in event[0]]


def inside(found, outer):
    return [event for event in found if outer[1] <= event[1] and event[2] <= outer[2] and event != outer]


def report(folder):
    return analyze(folder).to_dict()


def assert_blames(folder, cause, function=""):
    """The first finding is the cause, and names the function."""
    first = report(folder)["findings"][0]
    assert first["id"] == cause, first
    assert function in f"{first['where']} {first['summary']}", first
