"""Runs py-spy, which reads the stacks of a Python process from outside, and reads what it saw."""

import contextlib
import itertools
import json
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from whyidle.capture.attach.job import NO_PROCESS
from whyidle.capture.errors import CaptureError

# Without --nonblocking, py-spy would stop the process for each sample.
HOW = ("--nonblocking", "--full-filenames")
POLL_SECONDS = 0.2
DUMP_TRIES = 3  # a stack may change while it is read
_IS_DENIED = re.compile(r"(?i)permission denied|not permitted|access is denied|requires root")
_PROCESS = re.compile(r"process (\d+):")


class Frame(NamedTuple):
    file: str
    function: str  # with its class, from Python 3.11
    line: int


@dataclass
class Thread:
    pid: int
    id: int
    ancestors: list[int]  # the parent first, up to the process that the user named
    stacks: list[tuple[int, tuple[Frame, ...]]] = field(default_factory=list)  # each from that ns on
    end_ns: int = 0

    @property
    def lifetime_ns(self) -> int:
        return self.end_ns - self.stacks[0][0]


class _Args(msgspec.Struct, gc=False):
    filename: str
    line: int


class _Event(msgspec.Struct, gc=False):
    args: _Args
    name: str
    ph: str
    pid: int
    tid: int
    ts: int


def locate() -> str:
    """Under sudo or pipx, the scripts of our own environment are not on PATH."""
    found = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if found is None:
        raise CaptureError("attach needs py-spy. Install it beside whyidle with: pip install py-spy")
    return found


def record(pid: int, seconds: int, rate: int, file: Path, meanwhile: Callable[[], None]) -> list[Thread]:
    """Ctrl-C ends the sampling early, and what was sampled is kept."""
    options = ["--subprocesses", "--idle", "--threads", "--format=chrometrace"]
    options += [f"--duration={seconds}", f"--rate={rate}", f"--output={file}"]
    log = file.with_suffix(".log")
    with log.open("wb") as output:
        spy = subprocess.Popen(
            [locate(), "record", f"--pid={pid}", *HOW, *options],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        while spy.poll() is None:
            meanwhile()
            with contextlib.suppress(subprocess.TimeoutExpired):
                spy.wait(POLL_SECONDS)
    except KeyboardInterrupt:
        if sys.platform != "win32":  # there the console has told py-spy too
            spy.send_signal(signal.SIGINT)
        spy.wait()
    finally:
        spy.kill()
    if spy.returncode or not file.exists():
        # Whatever the reason, `record` says that it found no Python. `dump` tells them apart.
        raise CaptureError(explain(pid, _dump(pid).stderr + log.read_text(errors="replace")))
    try:
        return read(file.read_bytes(), _threads_of)
    except (msgspec.MsgspecError, LookupError) as error:
        raise CaptureError(f"cannot read what py-spy wrote ({error!r}). Version 0.4 works.") from None


def explain(pid: int, said: str) -> str:
    if _IS_DENIED.search(said) and sys.platform == "win32":
        return f"you may not read process {pid}. Run this in a terminal that was opened as administrator."
    if _IS_DENIED.search(said):
        return (
            f"you may not read the memory of process {pid}. Most systems allow that only to root, even for "
            f'your own job. Run:\n  sudo env "PATH=$PATH" whyidle attach {pid}\n'
            "In a container, it must have been started with --cap-add SYS_PTRACE. With neither, start the "
            "next job with `whyidle run --on-signal`, which waits until you ask for a recording."
        )
    if unsupported := re.search(r"Unsupported version of Python: [\w.]+", said):
        return f"py-spy cannot read process {pid}. {unsupported[0]}. Try: pip install --upgrade py-spy"
    if re.search("Failed to open process|Check that the process is running", said):
        return NO_PROCESS.format(pid)
    if "No python processes found" in said:
        return (
            f"process {pid} is not Python, and has no child that is. Check the id with `ps` or `nvidia-smi`. "
            "To record a program in another language, start it with `whyidle run --engine nsys`."
        )
    return f"py-spy could not sample process {pid}. It said: {' '.join(said.split())[:300]}"


def _dump(pid: int) -> subprocess.CompletedProcess[str]:
    command = [locate(), "dump", f"--pid={pid}", *HOW, "--json"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _threads_of(pid: int) -> set[int]:
    for _ in range(DUMP_TRIES):
        with contextlib.suppress(ValueError):
            return {each["thread_id"] for each in json.loads(_dump(pid).stdout)}
    return set()


def read(document: bytes, threads_of: Callable[[int], set[int]]) -> list[Thread]:
    """py-spy notes only changes, and not a thread's end. So one that is gone now ends at its last change."""
    events = msgspec.json.decode(document, type=list[_Event])
    threads: dict[tuple[int, int], Thread] = {}
    known: dict[tuple[Frame, ...], tuple[Frame, ...]] = {}  # so that equal stacks are kept once
    for event, frames in _changes(events):
        key, ns = (event.pid, event.tid), 1000 * event.ts
        if key not in threads:
            # A frame with no file stands for a process or a thread. Its name has the command line.
            named = (_PROCESS.match(frame.function) for frame in frames if not frame.file)
            threads[key] = Thread(*key, [int(found[1]) for found in named if found][-2::-1])
        stack = tuple(frame for frame in frames if frame.file)
        threads[key].stacks.append((ns, known.setdefault(stack, stack)))
    alive = {pid: threads_of(pid) for pid in {pid for pid, _ in threads}}
    for thread in threads.values():
        thread.end_ns = 1000 * events[-1].ts if thread.id in alive[thread.pid] else thread.stacks[-1][0]
    return list(threads.values())


def _changes(events: list[_Event]) -> Iterator[tuple[_Event, list[Frame]]]:
    """Each stack that was seen, outermost frame first.

    py-spy 0.4 writes a stack as its difference from the last one with that thread id, in any process, and a
    forked worker has the same id as its parent. So a process continues another's stack unless it begins one.
    """
    own: dict[tuple[int, int], list[Frame]] = {}
    last_begun: dict[int, list[Frame]] = {}
    for (pid, tid, _), group in itertools.groupby(events, lambda event: (event.pid, event.tid, event.ts)):
        changes = list(group)
        if changes[0].ph == "B" and changes[0].name == events[0].name:
            own[pid, tid] = last_begun[tid] = []
        stack = own.get((pid, tid), last_begun[tid])
        for event in changes:
            if event.ph == "B":
                # A frame that changed while it was read can have any line.
                line = event.args.line if event.args.line in range(2**31) else 0
                stack.append(Frame(event.args.filename, event.name, line))
            else:
                stack.pop()
        if stack:
            yield changes[0], stack
