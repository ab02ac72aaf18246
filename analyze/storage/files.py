"""Outputs appear whole or not at all, whatever their names."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyidle.analyze.errors import TraceError

# These folders hold unfinished outputs. A process that must exit without unwinding deletes them first.
DRAFT_FOLDERS: set[str] = set()
MAX_DATABASE_NAME = 230
NOT_UTF8 = "\ud800-\udfff"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write; it takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise TraceError(f"cannot write {path}: it is a folder or a device. Name a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".whyidle-", dir=target.parent)
    except OSError as error:
        raise TraceError(
            f"cannot write {path}: {error.strerror}. Choose another place for the output."
        ) from None
    DRAFT_FOLDERS.add(folder.name)
    try:
        draft = Path(folder.name, "draft")
        yield draft
        draft.replace(target)
    finally:
        folder.cleanup()
        DRAFT_FOLDERS.remove(folder.name)


def check_temporary_folder() -> None:
    if re.search(f"[{NOT_UTF8}]", folder := tempfile.gettempdir()):
        raise TraceError(f"DuckDB cannot work in {folder}, whose name is not UTF-8. Point TMPDIR elsewhere.")


@contextlib.contextmanager
def for_duckdb(path: Path, *, writing: bool) -> Iterator[Path]:
    """Yield a name under which DuckDB can read or write the file at `path`: its own name, or a copy's."""
    if _suits_duckdb(path):
        yield path.resolve()
        return
    # On Windows the temporary folder's name always suits DuckDB, and every other system has /tmp.
    parent = None if _suits_duckdb(Path(tempfile.gettempdir())) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="whyidle-", dir=parent) as folder:
        copy = Path(folder, "copy")
        if not writing:
            shutil.copyfile(path, copy)
        yield copy
        if writing:
            shutil.move(copy, path)


def _suits_duckdb(path: Path) -> bool:
    """DuckDB takes only UTF-8, ends a name at `?`, turns `\\` into `/`, and adds suffixes for its log."""
    path = path.resolve()
    is_odd = re.search(rf"[?\\{NOT_UTF8}]", path.as_posix().removeprefix("//?/"))
    return not is_odd and len(os.fsencode(path.name)) <= MAX_DATABASE_NAME
