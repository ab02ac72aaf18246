"""Tables as arrays, one for each column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]


def pick(columns: Columns, rows: Array) -> Columns:
    return {key: column[rows] for key, column in columns.items()}


def join(tables: list[Columns]) -> Columns:
    """One below the other."""
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
