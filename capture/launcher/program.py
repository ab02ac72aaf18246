"""The user's command as a process: what kind it is, starting it, and passing signals on to it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO, Any, Iterator, Sequence

from ..errors import CaptureError
from ..messages import command_line

_INTERPRETER = re.compile(r"(python[\d.]*[wt]?|py)(\.exe)?", re.IGNORECASE)
_MENTIONS_PYTHON = re.compile(rb"python|pyenv|torchrun|\.py\b")
WINDOWS = sys.platform == "win32"


def locate(command: Sequence[str]) -> str:
    found = shutil.which(command[0])
    if found is not None:
        return found
    if command[0].endswith(".py"):
        remedy = f"Start it with its interpreter: -- {command_line(['python', *command])}"
    elif os.path.isfile(command[0]):
        remedy = "Make it executable, and give its path, as in ./program."
    else:
        remedy = "Check its name, and that its environment is active."
    raise CaptureError(f"cannot run {command[0]!r}: there is no such program. {remedy}")


def is_python(command: Sequence[str]) -> bool:
    """Whether the command, or one that it wraps (env, srun, uv run, a shell script), looks like Python."""
    for index, word in enumerate(command):
        if _INTERPRETER.fullmatch(os.path.basename(word)) or word.endswith(".py"):
            return True
        file = shutil.which(word) or (word if word.endswith(".sh") else None)
        if file is not None and _starts_python(Path(file)):
            return True
        if index and command[index - 1] == "-c" and _MENTIONS_PYTHON.search(os.fsencode(word)):
            return True
    return False


def _starts_python(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            if file.suffix.lower() == ".exe":  # pip's launchers end with a zipped script
                stream.seek(max(0, file.stat().st_size - 4096))
                return b"__main__.py" in stream.read()
            head = stream.read(1 << 16)
    except OSError:
        return False
    script = head.startswith(b"#!") or file.suffix.lower() in (".sh", ".bat", ".cmd")
    return script and _MENTIONS_PYTHON.search(head) is not None


def interpreter(command: Sequence[str]) -> str | None:
    """The Python that the command most likely runs in."""
    program = Path(locate(command))
    if _INTERPRETER.fullmatch(program.name):
        return str(program)
    beside = os.pathsep.join([str(program.parent), str(program.parent.parent)])
    return shutil.which("python", path=beside) or shutil.which("python")


def catchable(*names: str) -> list[int]:
    """A signal that is ignored, as under nohup, stays ignored, and so for the program too."""
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]


@contextlib.contextmanager
def handling(handlers: dict[int, Any]) -> Iterator[None]:
    """Give these signals these handlers for a while."""
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def write_to(stream: IO[bytes], data: bytes) -> None:
    with contextlib.suppress(OSError):  # the reader has gone; if that is ssh or a helper, it says why
        stream.write(data)
        stream.flush()


def _foreground_group() -> int | None:
    """The process group that our terminal sends Ctrl-C to. None if we have no terminal."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    return None


class Program:
    def __init__(self, command: Sequence[str], environment: dict[str, str], apart: bool = False) -> None:
        """On a terminal the program shares our process group, so that Ctrl-C and job control reach it.
        With no terminal, or with `apart`, it has its own group, and gets each signal once, from us."""
        apart = not WINDOWS and (apart or _foreground_group() is None)
        try:
            self.process = subprocess.Popen(
                command,
                executable=locate(command),
                env=environment,
                start_new_session=apart,
                close_fds=False,
            )
        except OSError as error:
            raise CaptureError(
                f"cannot run {command[0]!r}: {error.strerror}. Check that it runs by itself."
            ) from error
        self.group = self.process.pid if apart else None

    def send(self, number: int, also: Sequence[int] = ()) -> None:
        """`also` names processes that the command started, for when it has no group of its own."""
        if self.group is not None:
            with contextlib.suppress(OSError):
                os.killpg(self.group, number)
        elif number == signal.SIGINT and (sys.platform == "win32" or _foreground_group() == os.getpgrp()):
            pass  # Ctrl-C: the terminal has sent it to the program too
        elif WINDOWS:
            self._taskkill()  # without /F, taskkill only asks the program to end
        else:
            for pid in {self.process.pid, *also}:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)

    def kill(self, also: Sequence[int] = ()) -> None:
        if WINDOWS:
            self._taskkill("/F")
        else:
            self.send(getattr(signal, "SIGKILL", signal.SIGTERM), also)

    def _taskkill(self, *flags: str) -> None:
        subprocess.run(["taskkill", "/T", *flags, "/PID", str(self.process.pid)], capture_output=True)

    def exit_code(self) -> int | None:
        code = self.process.poll()
        return 128 - code if code is not None and code < 0 else code
