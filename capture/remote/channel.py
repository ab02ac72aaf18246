"""Carries several streams over one ssh connection, so that a password is asked for only once."""

from __future__ import annotations

import struct
import threading
from typing import IO, Any, Iterator

HELLO = b"whyidle-remote-1\n"  # anything before this line was printed by the server's shell
STDIN, STDOUT, STDERR, SIGNAL, FOLDER, FILE, DATA, EXIT, ERROR, RECEIVED = range(10)
CHUNK = 1 << 16
_HEADER = struct.Struct("!BI")


def in_background(target: Any, *args: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._lock = threading.Lock()

    def send(self, kind: int, data: bytes = b"") -> bool:
        """Return False if the connection is gone."""
        try:
            with self._lock:
                self._outgoing.write(_HEADER.pack(kind, len(data)) + data)
                self._outgoing.flush()
        except (OSError, ValueError):
            return False
        return True

    def receive(self) -> Iterator[tuple[int, bytes]]:
        while len(header := self._incoming.read(_HEADER.size)) == _HEADER.size:
            kind, size = _HEADER.unpack(header)
            data = self._incoming.read(size)
            if len(data) < size:
                return
            yield kind, data
