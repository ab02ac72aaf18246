"""Errors that are the input's or the machine's, not ours."""

import errno

import duckdb


class TraceError(Exception):
    """The input cannot be used. The message gives the cause and the way out."""


def explain(error: BaseException) -> str | None:
    """Word an error for the user, or return None if it is a fault of whyidle."""
    if isinstance(error, TraceError):
        return str(error)
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return "out of memory. Allow more with WHYIDLE_MEMORY_MB, or record fewer steps."
    room = "Free some space, or point TMPDIR at a larger disk."
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        advice = f". {room}" if error.errno in (errno.ENOSPC, errno.EFBIG) else ""
        return f"{where}{error.strerror or error}{advice}"
    if isinstance(error, duckdb.IOException | duckdb.FatalException | duckdb.TransactionException):
        return f"could not write a file ({error}). {room}"
    return None
