"""Fetches the host's spans, and puts them in the order that nesting needs."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.storage.arrays import Array, Columns
from whyidle.analyze.storage.database import Database

# DuckDB holds a whole result twice over while it makes arrays of it.
ROWS_AT_ONCE = 1 << 20


def fetch(db: Database, kind_of: Array, is_lower: Array) -> tuple[Columns, Array]:
    """Sort the spans by thread, layer and start, with callers before callees. Both arrays are by label id.

    Returns the columns, and each span's layer. Profilers write spans nearly in that order, which makes a
    stable sort much quicker than DuckDB's.
    """
    pieces: dict[str, list[Array]] = {}
    for first in range(0, db.one("events/valid.rows") or 1, ROWS_AT_ONCE):
        for key, column in db.columns("events/valid.spans", first=first, last=first + ROWS_AT_ONCE).items():
            pieces.setdefault(key, []).append(column if key.endswith("_ns") else intervals.narrowed(column))
    columns = {key: np.concatenate(pieces.pop(key)) for key in list(pieces)}
    layer = intervals.narrowed(columns["thread"].astype(np.int32) * 2 + is_lower[columns["label_id"]])
    order = np.lexsort((columns["start_ns"], layer))
    layer = layer[order]

    # Only the few spans that start together need the other keys.
    same_start = ~(intervals.changes(layer) | intervals.changes(columns["start_ns"][order]))
    tied = np.flatnonzero(same_start | np.roll(same_start, -1))
    rows = order[tied]
    label = columns["label_id"][rows]
    least_telling_first = (
        columns["link"][rows],
        label,
        columns.pop("serial")[rows],
        kind_of[label],
        -columns["end_ns"][rows],
    )
    order[tied] = rows[np.lexsort((*least_telling_first, np.cumsum(~same_start[tied])))]
    for key in columns:
        columns[key] = columns[key][order]
    return columns, layer
