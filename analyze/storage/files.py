"""Outputs appear whole or not at all, whatever their names."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyidle.analyze.storage.errors import TraceError

# These folders hold unfinished outputs. A process that must exit without unwinding deletes them first.
DRAFT_FOLDERS: set[str] = set()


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


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """DuckDB works only in here. It takes only UTF-8, ends a name at `?`, and turns `\\` into `/`."""
    is_odd = re.search("[?\\\\\ud800-\udfff]", Path(tempfile.gettempdir()).as_posix().removeprefix("//?/"))
    # On Windows the temporary folder's name always suits it, and every other system has /tmp.
    return tempfile.TemporaryDirectory(
        prefix="whyidle-", dir="/tmp" if is_odd else None, ignore_cleanup_errors=True
    )
