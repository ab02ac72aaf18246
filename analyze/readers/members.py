"""The members of a zip or tar archive, read in order."""

import contextlib
import functools
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers.source import Source

ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")  # a member, an empty archive, a split one
TAR_MARKS = (b"ustar\0", b"ustar  \0")
TAR_BLOCK = 512
ENCRYPTED = 1  # in a zip member's flags


@dataclass(frozen=True)
class Member:
    name: str  # the name is not cleaned, so it is not safe as a path
    size: int
    is_folder: bool
    open: Callable[[], Any] | None  # None for a folder, a link or a device


def is_tar(head: bytes) -> bool:
    return head.startswith(TAR_MARKS, 257)


def is_archive(head: bytes) -> bool:
    return head.startswith(ZIP_STARTS) or is_tar(head)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Iterator[Member]]:
    """Read each member before asking for the next. In the `with` block, damage raises a TraceError."""
    source = Source(path)
    with (_tar if is_tar(source.head()) else _zip)(source) as members:
        yield members


def _damaged(kind: str, error: object) -> TraceError:
    return TraceError(f"this {kind} archive ends early or is damaged ({error}). Copy or pack it again.")


@contextlib.contextmanager
def _zip(source: Source) -> Iterator[Iterator[Member]]:
    import lzma
    import zipfile
    import zlib

    def open_member(entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.flag_bits & ENCRYPTED:
            raise TraceError("this zip archive is encrypted. Unpack it with its password first.")
        return archive.open(entry)

    def member(entry: zipfile.ZipInfo) -> Member:
        is_folder = entry.filename.endswith(("/", "\\"))
        is_file = not is_folder and not stat.S_ISLNK(entry.external_attr >> 16)
        opener = functools.partial(open_member, entry) if is_file else None
        return Member(entry.filename, entry.file_size, is_folder, opener)

    if source.compressed:
        raise TraceError("this zip archive was compressed again. Unpack it once.")
    try:
        with zipfile.ZipFile(source.path) as archive:
            yield map(member, archive.infolist())
    except NotImplementedError as error:  # Windows packs files of over 2 GB in a way that zipfile lacks
        raise TraceError(f"Python cannot read this kind of zip archive ({error}). Unpack it first.") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise _damaged("zip", error) from None


@contextlib.contextmanager
def _tar(source: Source) -> Iterator[Iterator[Member]]:
    import tarfile

    def members() -> Iterator[Member]:
        for entry in archive:
            opener = functools.partial(archive.extractfile, entry) if entry.isreg() else None
            yield Member(entry.name, entry.size, entry.isdir(), opener)
        # tarfile takes a missing or damaged header for the end, which would lose the later ranks.
        if stream.last_read != bytes(TAR_BLOCK):
            raise tarfile.ReadError("it has no end mark")
        # Reading to the end also makes the decompressor verify its checksum.
        if any(block.strip(b"\0\r\n") for block in stream.rest()):
            raise tarfile.ReadError("data follows its end mark")

    with contextlib.closing(source.blocks()) as blocks:
        stream: Any = _Forward(blocks)
        try:
            with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8", errors="replace") as archive:
                yield members()
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            raise _damaged("tar", error) from None


class _Forward:
    """A file that can only seek forward. Through it, tarfile reads a Source's blocks, within their limits."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = memoryview(b"")
        self._position = 0
        self.last_read = b""

    def read(self, size: int) -> bytes:
        self.last_read = b"".join(self._take(size))
        return self.last_read

    def rest(self) -> Iterator[bytes]:
        yield bytes(self._block)
        yield from self._blocks

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("its members overlap")
        for _ in self._take(position - self._position):
            pass

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def _take(self, size: int) -> Iterator[memoryview]:
        while size > 0 and (block := self._block or memoryview(next(self._blocks, b""))):
            part, self._block = block[:size], block[size:]
            self._position += len(part)
            size -= len(part)
            yield part
