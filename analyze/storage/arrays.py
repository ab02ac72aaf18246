"""Tables as arrays, one for each column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]

# glibc always gives a freed block of 32 MB or more back to the system.
LARGEST_KEPT_BYTES = 31 << 20


def pick(columns: Columns, rows: Array) -> Columns:
    return {key: column[rows] for key, column in columns.items()}


def join(tables: list[Columns]) -> Columns:
    """Concatenate the rows of tables that have the same columns."""
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}


def keep_freed_memory() -> None:
    """Free one large array. glibc then reuses freed memory for smaller arrays, and maps fewer new pages."""
    np.empty(LARGEST_KEPT_BYTES, np.uint8)
