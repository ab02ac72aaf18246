"""Tables as arrays, one for each column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]

# glibc keeps no block of 32 MB or more.
LARGEST_KEPT_BYTES = 31 << 20


def pick(columns: Columns, rows: Array) -> Columns:
    return {key: column[rows] for key, column in columns.items()}


def join(tables: list[Columns]) -> Columns:
    """One below the other."""
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}


def keep_freed_memory() -> None:
    """Linux's allocator maps each array afresh, page by page, unless it has seen a larger one freed."""
    np.empty(LARGEST_KEPT_BYTES, np.uint8)
