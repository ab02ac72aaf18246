"""Finds the best sandbox that works on this machine, by trying each."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from ..errors import CaptureError
from . import files, news
from .run import SandboxedProgram
from .settings import LANDLOCK, OVERLAYS, Sandbox

LEAST_ROOM = 250 * 10**6  # beyond the reserve
LONGEST_CHECK = 30  # seconds
_NAMES = {OVERLAYS: "user namespaces with overlays", LANDLOCK: "Landlock"}
_CHANGES = """
import os, shutil, sys
os.chdir(sys.argv[1])
open("old/file", "w").close()
shutil.rmtree("old")
os.mkdir("old")
sys.exit(len(os.listdir("old")))
"""


def new_scratch() -> str:
    """`/tmp` is often small, in memory, or closed to programs, so another folder may suit better."""
    usual = tempfile.gettempdir()
    is_chosen = os.name == "nt" or os.environ.get("TMPDIR")
    folders = [usual] if is_chosen or not os.access("/var/tmp", os.W_OK) else [usual, "/var/tmp"]
    folder = max(folders, key=lambda each: (_runs_programs(each), files.room_in(each) // 10**9))
    if files.room_in(folder) < LEAST_ROOM:
        raise CaptureError(
            f"{folder} has under {(LEAST_ROOM + files.RESERVE) // 10**6} MB free, which is too little "
            "for what the runs write. Make room, or set TMPDIR to a folder that has some."
        )
    return os.path.realpath(tempfile.mkdtemp(prefix="whyidle-", dir=folder))


def _runs_programs(folder: str) -> bool:
    return sys.platform != "linux" or not os.statvfs(folder).f_flag & os.ST_NOEXEC


def choose(scratch: str, network: bool) -> tuple[Sandbox | None, str]:
    """Returns the sandbox, if there is one, and why there is no better one."""
    if sys.platform != "linux":
        return None, f"only Linux has one, and this is {platform.system().replace('Darwin', 'macOS')}"
    faults: list[str] = []
    for kind in (OVERLAYS, LANDLOCK):
        sandbox = Sandbox(kind, scratch, os.getcwd(), network)
        if not (fault := _fault_of(sandbox)):
            return sandbox, "; ".join(faults)
        faults.append(f"{_NAMES[kind]} cannot be used ({fault})")
    return None, "; ".join(faults)


def _fault_of(sandbox: Sandbox) -> str | None:
    """Let a small program change files of ours, and see that they stay as they are."""
    with tempfile.TemporaryDirectory(dir=sandbox.scratch) as folder:
        file, shared = Path(folder, "old/file"), Path(folder, "shared")
        for each in (file.parent, shared):
            each.mkdir()
        file.write_text("unchanged")
        with open(shared / "log", "w+b") as log:
            command = [sys.executable, "-I", "-S", "-B", "-c", _CHANGES, folder]
            run = SandboxedProgram(sandbox, command, os.environ, shared, log)
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.process.wait(LONGEST_CHECK)
            code = run.exit_code()
            run.clear_up()
            told = run.news()
        if reasons := told.get(news.BROKEN) or told.get(news.NOT_STARTED):
            return reasons[0]
        if not file.exists() or not file.read_text():
            return "it let a write through"
        works = news.REFUSED_WRITE in told if sandbox.kind == LANDLOCK else code == 0
        last_line = "".join((shared / "log").read_text(errors="replace").splitlines()[-1:])
        return None if works else last_line or "a small program did not end in it"
