"""Ends a command promptly after Ctrl-C or a kill, even while DuckDB delays Python's signal handlers."""

import contextlib
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator

from whyidle.analyze.storage.files import DRAFT_FOLDERS
from whyidle.cli.main import INTERRUPTED, INTERRUPTION, STOP_SIGNALS

# A command gets this long to unwind by itself, and is then ended by force.
GRACE_SECONDS = 1


@contextlib.contextmanager
def promptly() -> Iterator[None]:
    """Python's signal handlers wait for the main thread, so another thread watches the wake-up socket."""
    listener, bell = socket.socketpair()
    bell.setblocking(False)
    over = threading.Event()

    def watch() -> None:
        heard = (byte[0] for byte in iter(lambda: listener.recv(1), b""))
        if any(number in STOP_SIGNALS for number in heard) and not over.wait(GRACE_SECONDS):
            for folder in (scratch, *DRAFT_FOLDERS.copy()):
                shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.write(2, f"{INTERRUPTION}\n".encode())
            os._exit(INTERRUPTED)

    with listener, tempfile.TemporaryDirectory(prefix="whyidle-", ignore_cleanup_errors=True) as scratch:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        usual_folder, tempfile.tempdir = tempfile.tempdir, scratch
        usual_bell = signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(usual_bell)
            tempfile.tempdir = usual_folder
            over.set()
            bell.close()
            watcher.join()
