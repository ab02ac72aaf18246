"""The bytes of a trace file, unpacked if it is compressed, within the size limits."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from whyidle.analyze.errors import TraceError
from whyidle.analyze.storage import limits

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
            for block in self._inflate(raw, size) if self.compressed else iter(lambda: raw.read(size), b""):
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

    def _inflate(self, raw: BinaryIO, size: int) -> Iterator[bytes]:
        """A gzip file object would lose the last part of a stream that stops early."""
        member = isal_zlib.decompressobj(wbits=31)
        packed = b""
        while True:
            packed += raw.read(max(size // 4 - len(packed), 0) + 1)
            if member.eof:
                if not packed.strip(b"\0\r\n\t "):  # padding, or a newline that a copy added
                    return
                member = isal_zlib.decompressobj(wbits=31)
            try:
                block = member.decompress(packed, size)
            except isal_zlib.IsalError as error:  # type: ignore[misc]  # its stub types it as an instance
                raise TraceError(f"its gzip data is damaged ({error}). Copy the file again.") from None
            if block:
                yield block
            elif not packed and not member.eof:
                self.cut_short = True
                return
            packed = member.unused_data if member.eof else member.unconsumed_tail
