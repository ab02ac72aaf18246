"""The bytes of a trace file, unpacked if it is compressed, within the size limits."""

from collections.abc import Callable, Generator
from pathlib import Path

from whyidle.analyze.readers import compression
from whyidle.analyze.storage import limits
from whyidle.analyze.storage.errors import TraceError

# A progress callback gets what is being done, the bytes read so far and the bytes in all (0 if unknown).
Progress = Callable[[str, int, int], None]

BLOCK = 4 * limits.MB
HEAD = 1 << 16


class Source:
    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.path = path
        self.progress: Progress = progress or (lambda *_: None)
        self.size = path.stat().st_size
        with path.open("rb") as file:
            self._codec = compression.codec_of(file.read(8))
        self.compressed = self._codec is not None
        self.cut_short = False

    def blocks(self, size: int = BLOCK) -> Generator[bytes, None, None]:
        """Yield the content. A compressed stream that stops early yields what it has and sets cut_short."""
        limits.TRACE_SIZE.check(self.size, "the file's size")
        total = 0
        with self.path.open("rb") as raw:
            inflater = compression.Inflater(raw, self._codec) if self._codec else None
            while block := (inflater or raw).read(size):
                total += len(block)
                limits.check_unpacked(total, raw.tell())
                self.progress("Reading", raw.tell(), self.size)
                yield block
        self.cut_short = inflater is not None and inflater.cut_short

    def head(self) -> bytes:
        return next(self.blocks(HEAD), b"")

    def unpacked(self, scratch: Path) -> Path:
        """Return an uncompressed file with the content, for formats that are read by seeking."""
        return self.copied(scratch) if self.compressed else self.path

    def copied(self, scratch: Path) -> Path:
        copy = scratch / "unpacked"
        with copy.open("wb") as file:
            file.writelines(self.blocks())
        return copy


def head_if_readable(path: Path) -> bytes:
    """Return a file's first bytes, or none if that fails. Its reader will give the cause later."""
    try:
        return Source(path).head()
    except (TraceError, OSError):
        return b""
