"""Outputs appear whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyidle.analyze.errors import TraceError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write; it takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise TraceError(f"cannot write {path}: it is a folder or a device. Name a file.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".whyidle-", dir=target.parent)
    except OSError as error:
        raise TraceError(
            f"cannot write {path}: {error.strerror}. Choose another place for the output."
        ) from None
    with folder:
        draft = Path(folder.name) / target.name
        yield draft
        draft.replace(target)
