"""Compressed streams: gzip, xz, bzip2 and zstd. Each library is imported only for a file of its kind."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from whyidle.analyze.storage.errors import TraceError

# A file of each codec starts with this pattern.
CODECS = {
    "gzip": rb"\x1f\x8b",
    "xz": rb"\xfd7zXZ",
    "bzip2": rb"BZh[1-9]",
    # pzstd begins with a frame that holds no data.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
# A stream may be followed by padding, or by a newline that was added when the file was copied.
FILLER = b"\0\r\n\t "


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, start in CODECS.items() if re.match(start, head)), None)


def _library(codec: str) -> tuple[Callable[[], Any], Any]:
    """Return a function that makes a decompressor like bz2.BZ2Decompressor, and the error that it raises."""
    if codec == "gzip":
        from isal import igzip_lib

        return lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor, lzma.LZMAError
    if codec == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # The default refuses what `zstd --long=31` writes.
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError


class Inflater:
    """Reads joined streams as one. The libraries' own file objects lose the last data of a truncated file."""

    def __init__(self, raw: BinaryIO, codec: str) -> None:
        self._raw, self._name = raw, codec
        self._new_stream, self._error = _library(codec)
        self._stream = self._new_stream()
        self.cut_short = False

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end of the file."""
        try:
            return b"".join(self._parts(size))
        except self._error as error:
            raise TraceError(f"its {self._name} data is damaged ({error}). Copy the file again.") from None

    def _parts(self, size: int) -> Iterator[bytes]:
        left, gulp = size, size // 4 + 1
        while left:
            if self._stream.eof:
                packed = self._stream.unused_data.lstrip(FILLER)
                while not packed and (more := self._raw.read(gulp)):
                    packed = more.lstrip(FILLER)
                if not packed:
                    return
                self._stream = self._new_stream()
            else:
                packed = self._raw.read(gulp) if self._stream.needs_input else b""
            was_starved = self._stream.needs_input and not packed
            if part := self._stream.decompress(packed, left):
                left -= len(part)
                yield part
            elif was_starved and not self._stream.eof:
                self.cut_short = True
                return
