"""Hands the pieces of a Chrome trace to DuckDB."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb

from whyidle.analyze.readers.chrome.pairs import Pairing
from whyidle.analyze.readers.chrome.stream import Text
from whyidle.analyze.storage import limits
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.session import Session

# Times since 1970 do not fit a double, and old traces have text for ids. The general types can hold both, but
# they are slow, so the quick types are tried first.
QUICK_TYPES = {"time": "DOUBLE", "id": "BIGINT"}
GENERAL_TYPES = {"time": "DECIMAL(24, 3)", "id": "VARCHAR"}
# DuckDB's buffers are twice the size of the largest event that we announce, and small buffers are quicker.
USUAL_EVENT_BYTES = 1 << 18
# Smaller files would add to DuckDB's fixed cost per file. Larger files would take more memory in each thread.
FILE_BYTES = 27 * limits.MB


@dataclass
class Piece:
    number: int
    file: Path
    largest_event: int = USUAL_EVENT_BYTES

    @property
    def parameters(self) -> dict[str, object]:
        return {"piece": self.number, "file": str(self.file), "size": self.largest_event}


# A parser stores a piece's complete events, and returns whether it also has begin or end events.
Parse = Callable[[Session, Piece], bool]


class Loader:
    def __init__(self, db: Database, parse: Parse, mend: Callable[[bytes], bytes]) -> None:
        self.db, self._parse, self._mend = db, parse, mend
        self._with_pairs: list[Piece] = []
        self._used_files: list[Path] = []  # writing over one is twice as quick as filling a new file

    def load(self, texts: Iterator[Text]) -> None:
        self._parse_all(self._gather(texts))
        pieces = sorted(self._with_pairs, key=lambda piece: piece.number)
        pairing = Pairing()
        for piece in pieces:
            piece.largest_event += piece.file.write_bytes(pairing.join(self._mend(piece.file.read_bytes())))
        self._parse_all(pieces)
        if pairing.unpaired:
            message = f"{pairing.unpaired:,} event(s) lack their begin or end, and were left out."
            self.db.warn("unclosed_ranges", message)

    def _gather(self, texts: Iterator[Text]) -> Iterator[Piece]:
        """Join the texts into files, each of which is a JSON array."""
        for number, first in enumerate(texts):
            path = self._used_files.pop() if self._used_files else self.db.scratch / f"piece{number}.json"
            path.touch()
            size = FILE_BYTES * min(number + 1, 4) // 4  # the first are smaller, so that parsing starts soon
            with path.open("r+b") as file:
                file.writelines([b"[", *first])
                while file.tell() < size and (text := next(texts, None)):
                    file.writelines([b",", *text])
                file.write(b"]")
                file.truncate()
            yield Piece(number, path)

    def _parse_all(self, pieces: Iterable[Piece]) -> None:
        """DuckDB parses an array on one thread, so we parse several pieces at once while cutting the next."""
        threads = self.db.threads
        running: deque[Future[None]] = deque()
        with self.db.threads_of_our_own(), ThreadPoolExecutor(threads) as pool:
            for piece in pieces:
                running.append(pool.submit(self._parse_one, piece))
                if len(running) > threads or threads == 1:
                    running.popleft().result()
            for task in running:
                task.result()

    def _parse_one(self, piece: Piece) -> None:
        with self.db.session() as session:
            try:
                has_pairs = self._parse(session, piece)
            except duckdb.InvalidInputException:  # the piece is damaged, or has a very large event
                piece.largest_event += piece.file.write_bytes(self._mend(piece.file.read_bytes()))
                has_pairs = self._parse(session, piece)
        if has_pairs:
            self._with_pairs.append(piece)
        else:
            self._used_files.append(piece.file)
