"""What earlier runs have shown of the program's needs. A run that failed for such a need starts again."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Iterable, Iterator

from . import files, news
from .settings import LANDLOCK, Sandbox, is_within

MOST_GUESSES, MOST_PREPARED = 3, 20  # starts, and folders in each, that only may help a run


@dataclass
class Lessons:
    written: list[str] = field(default_factory=list)  # folders to make ready for writing
    links_hinder: bool = False  # whether the private copy is to have as few linked folders as can be
    guesses: int = 0
    first_step_ns: int = 0  # of the first run that made one
    # Whether the program starts when it finds the files of an earlier start-up. None until that is seen.
    bears_own_files: bool | None = None

    @classmethod
    def of(cls, sandbox: Sandbox) -> Lessons:
        file = Path(sandbox.scratch, f"lessons{sandbox.variant}")
        return cls(**json.loads(file.read_bytes())) if file.exists() else cls()

    def save(self, sandbox: Sandbox) -> None:
        Path(sandbox.scratch, f"lessons{sandbox.variant}").write_text(json.dumps(asdict(self)))

    def learn_of_start_up(self, first_step_ns: int | None, had_own_files: bool, has_failed: bool) -> str:
        """Returns how the run is to start again, if it is."""
        self.first_step_ns = self.first_step_ns or first_step_ns or 0
        if had_own_files and self.bears_own_files is None and (first_step_ns or has_failed):
            self.bears_own_files = bool(first_step_ns)
            if not self.bears_own_files:
                return "without the files that an earlier run made before its first step"
        return ""

    def learn_of_writes(self, sandbox: Sandbox, told: news.News, words: Iterable[str], error: str) -> str:
        """The same for what the sandbox has told. `words` are the arguments and the variables' values."""
        wanted = list(told.get(news.START_AGAIN, ()))
        may_guess = sandbox.kind == LANDLOCK and self.guesses < MOST_GUESSES
        if may_guess and not wanted:
            wanted = list(_guessed_folders(told, words))
            self.guesses += not set(wanted) <= set(self.written)
        if new := [folder for folder in wanted if folder not in self.written]:
            self.written += new
            return f"with {new[0]} made ready for the program to write to"
        # `shutil.rmtree` refuses a link before it makes any system call, so only its error tells of that.
        is_unexplained = error.startswith(("OSError", "FileExistsError")) and not (
            told.keys() & {news.REFUSED_WRITE, news.REFUSED_ADDRESS, news.LOOKED_UP}
        )
        if sandbox.kind == LANDLOCK and is_unexplained and not self.links_hinder:
            self.links_hinder = True
            return "in a fuller copy of this folder"
        return ""


def _guessed_folders(told: news.News, words: Iterable[str]) -> Iterator[str]:
    yield from told.get(news.WORTH_PREPARING, ())[:MOST_PREPARED]
    # An argument such as `/output` is known to be a path only when the program makes that folder.
    given = [path for path in map(files.path_in, words) if path]
    for path in told.get(news.REFUSED_WRITE, ()):
        if path.count("/") == 1 and any(is_within(each, path) for each in given):
            yield path
