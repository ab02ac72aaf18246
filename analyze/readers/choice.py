"""Chooses what to analyse in a folder or an archive. The user is told of each trace that is not read."""

import os
from dataclasses import dataclass
from pathlib import Path

from whyidle.analyze.readers import capture, folder, foreign
from whyidle.analyze.readers.archive import Unpacked
from whyidle.analyze.readers.source import head_if_readable
from whyidle.analyze.results.wording import listing, text_of
from whyidle.analyze.storage.errors import TraceError

MAX_LISTED = 6
MAX_LOOKED_AT = 100


@dataclass(frozen=True)
class Input:
    """A file or a folder. `path` may lead into an unpacked archive; `as_named` is what the user typed."""

    path: Path
    as_named: Path
    unpacked: Unpacked | None = None

    @property
    def noun(self) -> str:
        return "archive" if self.unpacked else "folder"

    def shown(self, file: Path) -> Path:
        return self.as_named / file.relative_to(self.path)

    def name(self, file: Path) -> str:
        return text_of(file.relative_to(self.path))

    def names(self, files: list[Path]) -> str:
        return listing([self.name(file) for file in files], MAX_LISTED)

    def within(self, files: list[Path]) -> list[Path]:
        return [file for file in files if file.is_relative_to(self.path)]

    def check_exists(self) -> None:
        if not os.path.exists(self.path):
            what = "trace in this archive" if self.unpacked else "file or folder"
            raise TraceError(f"there is no such {what}.")


@dataclass(frozen=True)
class Choice:
    files: list[Path]  # one trace, or perhaps the ranks of a job
    is_capture: bool
    passed_over: str | None  # a warning that names the possible traces that are not read


def choose(given: Input) -> Choice:
    found = folder.survey(given.path)
    links = given.within(given.unpacked.links) if given.unpacked else []
    files = found.traces or ([] if found.captures else found.lesser)
    errors = given.unpacked.damaged if given.unpacked else {}
    damaged = given.within(list(errors))
    if damaged and not found.traces:
        raise errors[damaged[0]]
    if found.captures[1:]:
        raise _several(given, f"{len(found.captures):,} captures", found.captures)
    if found.captures and (loose := files[len(capture.traces_in(found.captures[0])) :]):
        raise _several(given, "a capture and other traces", [*found.captures, *loose])
    if found.captures and not files:
        raise TraceError(f"nothing was recorded in this capture. {capture.notes_of(found.captures[0])}")
    if not files and given.unpacked and len(found.others) == 1:
        files = found.others  # trying to read the only file gives a more exact error
    if not found.traces:
        for file in (files or found.others)[:MAX_LOOKED_AT]:
            foreign.refuse_by_head(head_if_readable(file))
    if not files:
        raise _no_trace(given, found.others, links)
    if not (given.unpacked or found.captures or files[1:] or folder.LOG_NAME.fullmatch(files[0].name)):
        raise TraceError(
            f"this folder is no capture and no profiler's log folder. Name one file, such as "
            f"{given.shown(files[0])}, or use `whyidle batch` for all."
        )
    if files is found.lesser and files[1:]:
        raise _several(given, f"{len(files):,} files that may be traces", files)
    warning = None
    if unread := [file for file in dict.fromkeys([*found.lesser, *links, *damaged]) if file not in files]:
        warning = f"This {given.noun} also holds {given.names(unread)}, which whyidle did not read."
    return Choice(files, bool(found.captures), warning)


def not_one_job(given: Input, files: list[Path]) -> TraceError:
    return _several(given, f"{len(files):,} traces that are not the ranks of one job", files)


def _several(given: Input, what: str, paths: list[Path]) -> TraceError:
    return TraceError(
        f"this {given.noun} holds {what}: {given.names(paths)}. Name one, such as {given.shown(paths[0])}, "
        "or use `whyidle batch` for all."
    )


def _no_trace(given: Input, others: list[Path], links: list[Path]) -> TraceError:
    if given.unpacked is None:
        return TraceError(
            "this folder holds no capture and no trace. Name one trace file, or use `whyidle batch` for many."
        )
    if links:
        return TraceError(
            f"this archive holds no trace, only links to {given.names(links)}. Pack the files themselves, "
            "as `tar -h` does."
        )
    others = sorted(others + given.within(given.unpacked.others))
    held = f", only {given.names(others)}" if others else ""
    return TraceError(f"this archive holds no trace{held}. Pack the profiler's file, or the capture folder.")
