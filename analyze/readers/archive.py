"""Unpacks an archive's possible traces into a temporary folder, which is then read like any other folder."""

import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyidle.analyze.readers import compression, formats, members
from whyidle.analyze.readers.source import HEAD, Progress, Source, head_if_readable
from whyidle.analyze.results.wording import brief
from whyidle.analyze.storage import limits
from whyidle.analyze.storage.errors import TraceError, explain

# Windows would refuse these parts of a file's name, or take them for a stream or a device.
WINDOWS_UNSAFE = r'(?i)[:<>"|?*]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *(\.|$))'
MAX_NAME_BYTES = 240
MAX_DEPTH = 60
# A checkpoint is a zip archive too. A zip with no trace among its first members is taken to hold none.
GLANCE = 200


def is_archive(path: Path) -> bool:
    return os.path.isfile(path) and members.is_archive(head_if_readable(path))


def around(path: Path) -> Path | None:
    """Return the archive that `path` names or leads into: runs.zip for runs.zip/first/trace.json."""
    existing = next(filter(os.path.exists, (path, *path.parents)), path)
    return existing if is_archive(existing) else None


def may_hold_traces(path: Path) -> bool:
    if members.is_tar(Source(path).head()):
        return True  # a tar archive has no index, so finding out would mean reading all of it
    with members.reading(path) as found:
        for member in itertools.islice(found, GLANCE):
            if member.open:
                limits.check_unpacked(member.size, path.stat().st_size)
                with member.open() as content:
                    head = content.read(HEAD)
                if _is_packed(head) or formats.shows_a_trace(head):
                    return True
    return False


@contextlib.contextmanager
def unpacked(path: Path, progress: Progress | None = None) -> Iterator["Unpacked"]:
    with tempfile.TemporaryDirectory(prefix="whyidle-", ignore_cleanup_errors=True) as folder:
        yield Unpacked(path, Path(folder), progress or (lambda *_: None))


class Unpacked:
    """Writes only plain files and folders, under cleaned names, so that no member lands outside `folder`."""

    def __init__(self, archive: Path, folder: Path, progress: Progress) -> None:
        self.archive, self.folder, self._progress = archive, folder, progress
        self.links: list[Path] = []  # members that are named like traces, but are links or devices
        self.others: list[Path] = []  # members that are no traces, and were not written
        self.damaged: dict[Path, TraceError] = {}  # inner archives
        self._packed_size = archive.stat().st_size
        self._size = self._count = 0
        self._unpack(archive, folder, is_inner=False)

    def shown(self, path: Path) -> Path:
        """Return the path by which the user knows an unpacked file, such as runs.zip/trace.json."""
        return self.archive / path.relative_to(self.folder)

    def _unpack(self, archive: Path, folder: Path, is_inner: bool) -> None:
        written = []
        with members.reading(archive) as found:
            for member in found:
                self._count += 1
                self._size += max(member.size, 0)
                limits.MEMBERS.check(self._count, "the number of files in it")
                limits.check_unpacked(self._size, self._packed_size)
                self._progress("Unpacking", 0, 0)
                target = folder.joinpath(*_safe_parts(member.name))
                if member.is_folder or formats.is_litter(target):
                    continue
                if member.open is None:
                    (self.links if formats.is_named_like_one(target) else self.others).append(target)
                elif file := self._write(member, target):
                    written.append(file)
        # Sites that take only zip files get a .tar.gz inside one. Deeper archives stay packed.
        for file in () if is_inner else written:
            self._unpack_if_archive(file)

    def _write(self, member: members.Member, target: Path) -> Path | None:
        assert member.open
        try:
            with member.open() as content:
                head = content.read(HEAD)
                if not (_is_packed(head) or formats.of(head) or formats.is_named_like_one(target)):
                    self.others.append(target)
                    return None
                target.parent.mkdir(parents=True, exist_ok=True)
                # Two members may have one name, or names that differ only in case. Neither may be lost.
                if target.exists():
                    target = target.with_name(f"{self._count}-{target.name}")
                with target.open("xb") as file:
                    file.write(head)
                    shutil.copyfileobj(content, file)
        except OSError as error:
            cause = explain(OSError(error.errno, error.strerror or str(error)))  # without the temporary path
            raise TraceError(f"{brief(member.name)} could not be unpacked: {cause}") from None
        return target

    def _unpack_if_archive(self, file: Path) -> None:
        """Replace an inner archive with a folder of the same name that holds its members.

        One that cannot be unpacked, such as a broken checkpoint, stays as it is.
        """
        if not is_archive(file):
            return
        with tempfile.TemporaryDirectory(dir=self.folder) as aside:
            packed = file.rename(Path(aside, "archive"))
            try:
                self._unpack(packed, file, is_inner=True)
            except limits.PastLimit as error:
                raise TraceError(f"{file.relative_to(self.folder)}: {error}") from None
            except TraceError as error:
                self.damaged[file] = TraceError(f"{file.relative_to(self.folder)}: {error}")
                shutil.rmtree(file, ignore_errors=True)
                packed.rename(file)


def _is_packed(head: bytes) -> bool:
    return members.is_archive(head) or compression.codec_of(head) is not None


def _safe_parts(name: str) -> list[str]:
    """Like tar, drop a leading / or drive, and every `..`. Old Windows zips have backslashes."""
    name = re.sub(r"[\0-\x1f]", "_", re.sub(r"^[A-Za-z]:", "", name))
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
    if len(parts) > MAX_DEPTH:
        raise TraceError(f"{brief(name)} lies over {MAX_DEPTH} folders deep. Pack the trace by itself.")
    if sys.platform == "win32":
        parts = [re.sub(WINDOWS_UNSAFE, "_", part) for part in parts]
    return [os.fsencode(part)[-MAX_NAME_BYTES:].decode(errors="ignore") for part in parts] or ["unnamed"]
