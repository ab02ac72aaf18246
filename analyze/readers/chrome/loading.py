"""Hands the pieces of a Chrome trace to DuckDB."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from whyidle.analyze.readers.chrome.pairs import Pairing
from whyidle.analyze.storage.database import Database

# Times since 1970 do not fit a double, and old traces have text for ids. The types that hold those are slow.
QUICK_TYPES = {"time": "DOUBLE", "id": "BIGINT"}
GENERAL_TYPES = {"time": "DECIMAL(24, 3)", "id": "VARCHAR"}


@dataclass
class Piece:
    number: int
    file: Path

    @property
    def parameters(self) -> dict[str, object]:
        return {"file": str(self.file), "size": max(self.file.stat().st_size, 1 << 20)}


# Stores a piece's complete events, and returns whether it also has begin or end events.
Parse = Callable[[DuckDBPyConnection, Piece], bool]


def load(db: Database, arrays: Iterable[bytes], parse: Parse) -> None:
    with_pairs = _parse_all(db, enumerate(arrays), parse)
    pairing = Pairing()
    joined = pairing.pieces(piece.file.read_bytes() for piece in with_pairs)
    _parse_all(db, zip((piece.number for piece in with_pairs), joined, strict=True), parse)
    if pairing.unpaired:
        db.warn(
            "unclosed_ranges", f"{pairing.unpaired:,} event(s) lack their begin or end, and were left out."
        )


def _parse_all(db: Database, arrays: Iterable[tuple[int, bytes]], parse: Parse) -> list[Piece]:
    """DuckDB parses an array on one thread, so several are parsed at once while the next is cut.

    Returns the pieces with begin or end events, whose files are kept.
    """
    with_pairs = []

    def parse_one(piece: Piece) -> None:
        with db.connection.cursor() as cursor:
            if parse(cursor, piece):
                with_pairs.append(piece)
            else:
                piece.file.unlink()

    running: deque[Future[None]] = deque()
    with ThreadPoolExecutor(db.threads) as pool:
        for number, array in arrays:
            piece = Piece(number, db.scratch / f"piece{number}.json")
            piece.file.write_bytes(array)
            running.append(pool.submit(parse_one, piece))
            if len(running) > db.threads or db.threads == 1:
                running.popleft().result()
        for task in running:
            task.result()
    return sorted(with_pairs, key=lambda piece: piece.number)
