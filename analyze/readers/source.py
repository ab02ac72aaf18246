"""The bytes of a trace file, unpacked if it is compressed, within the size limits."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from whyidle.analyze import limits
from whyidle.analyze.errors import TraceError

# Called with what is being done, the bytes read so far and the bytes in all (0 if unknown).
Progress = Callable[[str, int, int], None]

BLOCK = 4 * limits.MB
GZIP = b"\x1f\x8b"
# A small file may be repetitive without being a bomb.
ALWAYS_ALLOWED = 256 * limits.MB


class Source:
    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.path = path
        self.progress: Progress = progress or (lambda *_: None)
        self.size = path.stat().st_size
        with path.open("rb") as file:
            self.compressed = file.read(2) == GZIP
        self.cut_short = False

    def blocks(self, size: int = BLOCK) -> Iterator[bytes]:
        """Yield the content. A compressed stream that stops early yields what it has and sets cut_short."""
        limits.TRACE_SIZE.check(self.size, "the file's size")
        total = 0
        with self.path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if self.compressed else raw
            while block := self._read(file.read1, size):
                total += len(block)
                limits.TRACE_SIZE.check(total, "the unpacked size")
                if total > ALWAYS_ALLOWED:
                    limits.COMPRESSION.check(total / raw.tell(), "the unpacked size")
                self.progress("Reading", raw.tell(), self.size)
                yield block

    def head(self) -> bytes:
        return next(self.blocks(1 << 16), b"")

    def unpacked(self, scratch: Path) -> Path:
        """A plain file with the content, for formats that are read by seeking."""
        if not self.compressed:
            return self.path
        copy = scratch / "unpacked"
        with copy.open("wb") as file:
            file.writelines(self.blocks())
        return copy

    def _read(self, read: Callable[[int], bytes], size: int) -> bytes:
        parts = []
        try:
            while size and (part := read(size)):
                parts.append(part)
                size -= len(part)
        except EOFError:
            self.cut_short = True
        except (zlib.error, gzip.BadGzipFile) as error:
            raise TraceError(f"its gzip data is damaged ({error}). Copy the file again.") from None
        return b"".join(parts)
