"""The members of a zip or tar archive, read in order."""

import contextlib
import functools
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from whyidle.analyze.readers.source import HEAD, Source
from whyidle.analyze.results.wording import size
from whyidle.analyze.storage.errors import TraceError

ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")  # a member, an empty archive, a split one
TAR_MARKS = (b"ustar\0", b"ustar  \0")
TAR_HEADERS = (b"L", b"K", b"x", b"g", b"X")  # members that only describe the next one
MAX_HEADER_BYTES = 256 * 1024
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


def reading(path: Path) -> contextlib.AbstractContextManager[Iterator[Member]]:
    """Read each member before asking for the next. In the `with` block, damage raises a TraceError."""
    source = Source(path)
    return (_tar if is_tar(source.head()) else _zip)(source)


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

    class Entry(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            """tarfile reads a long name, or an extended header, whole into memory."""
            if self.type in TAR_HEADERS and self.size > MAX_HEADER_BYTES:
                raise tarfile.ReadError(f"a member's name or header is {size(self.size)} long")
            return super()._proc_member(archive)  # type: ignore[misc]

    def members() -> Iterator[Member]:
        for entry in archive:
            opener = functools.partial(archive.extractfile, entry) if entry.isreg() else None
            yield Member(entry.name, entry.size, entry.isdir(), opener)
        # tarfile takes a missing or damaged header for the end, which would lose the later ranks.
        if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it has no end mark")
        # Reading to the end also makes the decompressor verify its checksum.
        while rest := archive.fileobj.read(HEAD):
            if rest.strip(b"\0\r\n"):
                raise tarfile.ReadError("data follows its last readable member")

    # Given a stream, tarfile only reads forward, in blocks of any size. So a Source's limits apply to it.
    with contextlib.closing(source.blocks(HEAD)) as blocks:
        stream: Any = SimpleNamespace(read=lambda _size: next(blocks, b""))
        try:
            with tarfile.open(
                None, "r|", stream, HEAD, tarinfo=Entry, encoding="utf-8", errors="replace"
            ) as archive:
                yield members()
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            raise _damaged("tar", error) from None
