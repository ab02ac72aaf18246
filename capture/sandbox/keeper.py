"""The process between whyidle and one run of the program.

It reads its request from standard input, and kills the run when that input ends. So the run ends with
whyidle even if whyidle gets no chance to say so. News go to standard output, and the program's own output
to standard error. Its exit code is the program's.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any, Callable

from . import files, lifetime, news
from .changes import Guard, StopRun
from .settings import LANDLOCK, OVERLAYS, Sandbox

if TYPE_CHECKING:
    from .watcher import Watcher

KILLED = 128 + 9
CHECK_ROOM_EVERY = 0.1  # seconds


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    try:
        keeper = _Keeper(request)
    except (OSError, RuntimeError) as error:
        news.tell(news.BROKEN, _in_words(error))
        os._exit(1)
    os._exit(keeper.keep())


def _in_words(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


class _Keeper:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._sandbox = request, Sandbox(**request["sandbox"])
        self._guard, self._watcher = self._shut_in()
        self._options = lifetime.take_charge()
        self._no_input = os.open(os.devnull, os.O_RDONLY)
        self._program: subprocess.Popen[bytes] | None = None
        self._code = KILLED
        self._has_started, self._is_over = threading.Event(), threading.Event()

    def _shut_in(self) -> tuple[Guard, Watcher | None]:
        sandbox, shared = self._sandbox, self._request["shared"]
        if sandbox.kind not in (OVERLAYS, LANDLOCK):
            return Guard(), None
        # These load only on Linux.
        from .landlock import Landlock
        from .network import ClosedNetwork
        from .overlays import Overlays
        from .watcher import Watcher

        closed = None if sandbox.network else ClosedNetwork(sandbox)  # while the machine's addresses are seen
        if sandbox.kind == OVERLAYS:
            guard: Guard = Overlays(sandbox, shared, self._request["data"], self._request["edited"])
        else:
            guard = Landlock(sandbox, shared)
        return guard, Watcher(guard, closed)

    def keep(self) -> int:
        # The handler must not set the event itself, as this thread may hold that event's lock.
        signal.signal(signal.SIGTERM, lambda *_: self._in_background(lambda: None))
        self._in_background(self._run_program)
        self._has_started.wait()
        if self._program is None:
            return 1
        self._in_background(lambda: os.read(0, 1))
        if self._watcher:
            self._in_background(self._watcher.serve)
        while not self._is_over.wait(CHECK_ROOM_EVERY) and self._has_room():
            pass
        code = self._code if self._has_room() else KILLED
        lifetime.kill_all(self._program.pid)
        self._guard.clear_up()
        return code

    def _has_room(self) -> bool:
        # With overlays, the root is on the scratch space's disk.
        if files.room_in("/" if self._sandbox.kind == OVERLAYS else self._sandbox.scratch) > 0:
            return True
        news.tell(news.NO_ROOM)
        return False

    def _in_background(self, job: Callable[[], Any]) -> None:
        """The run is over when any of these jobs ends."""

        def work() -> None:
            try:
                job()
            except StopRun as stop:
                news.tell(*stop.args)
            except Exception:
                if not self._is_over.is_set():
                    news.tell(news.BROKEN, traceback.format_exc(limit=-1))
            self._has_started.set()
            self._is_over.set()

        threading.Thread(target=work, daemon=True).start()

    def _run_program(self) -> None:
        """A seccomp filter is a thread's own. The program inherits this one's, and the others stay free."""
        try:
            self._watch()
        except OSError as error:
            return news.tell(news.BROKEN, f"its system calls cannot be watched ({_in_words(error)})")
        try:
            self._program = subprocess.Popen(
                self._request["command"],
                executable=self._request["executable"],
                cwd=self._request["folder"],
                env=self._request["environment"],
                stdin=self._no_input,
                stdout=sys.stderr,
                **self._options,
            )
        except OSError as error:
            return news.tell(news.NOT_STARTED, _in_words(error))
        self._has_started.set()
        with contextlib.suppress(ChildProcessError):  # it was killed, and the main thread has buried it
            self._code = lifetime.wait_for(self._program)

    def _watch(self) -> None:
        try:
            if self._watcher:
                self._watcher.watch_this_thread()
        except OSError as error:  # only one watcher is allowed, and WSL or a container may have its own
            self._watcher = None
            self._guard.do_without_watcher(error)
