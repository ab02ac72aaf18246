"""Says why a run of `whyidle try` failed: from its output, and from what its sandbox refused."""

from __future__ import annotations

import itertools
import re
import signal
from typing import IO, Iterable, Iterator

from ..messages import some_of
from ..sandbox import news
from ..sandbox.settings import LANDLOCK, UNGUARDED, Sandbox

LONGEST_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_RANK = re.compile(r"^(\[(rank|default)\d+\]: ?)+")  # torchrun puts this before each line of a rank's
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w<>]*\.)*([A-Z_]\w*|gaierror|error|timeout)(:.*|$)")
_WHILE_HANDLED = "During handling of the above exception"
# These show that an exception is only the background or the wrapping of the next one.
_CAUSED_NEXT = "The above exception was the direct cause"
_PASSES_ON = re.compile(r"Caught \w+ in (DataLoader|replica|pin memory)|ProcessRaisedException")
_OTHER_ERROR = re.compile(
    r"\w+(Error|Exception):|\berror:|\bfatal\b|what\(\):|Segmentation fault|not found$|^ERROR\b|^Killed",
    re.IGNORECASE,
)
_OF_THE_HUB = re.compile(r"offline|huggingface\.co|LocalEntryNotFound", re.IGNORECASE)
_OF_THE_NETWORK = re.compile(
    r"unreachable|name resolution|name or service|resolve host|offline|connection refused|URLError"
    r"|(n't|not|failed to|unable to) (connect|reach)|Connect(ion)?Error|LocalEntryNotFound",
    re.IGNORECASE,
)


def first_error(log: IO[bytes], code: int, went_on_at: int = 0) -> str:
    """`went_on_at` is how long the log was at the first step. The program outlived any error before that."""
    for find in (_first_exception, _first_other_error):
        log.seek(went_on_at)
        if error := find(_lines(log)):
            return error
    if code == 128 + getattr(signal, "SIGKILL", -1):
        return "it was killed, perhaps as the machine ran out of memory"
    if code - 128 in set(signal.Signals):
        return f"it was ended by {signal.Signals(code - 128).name}"
    log.seek(went_on_at)
    last_line = ""
    for line in _lines(log):
        last_line = line.strip() or last_line
    return f"it ended with exit code {code}. {last_line}".strip()


def _lines(log: IO[bytes]) -> Iterator[str]:
    for line in log:
        # A progress bar goes back to the line's start, and does not end the line.
        for part in re.split(r"\r(?!\n)", line.decode(errors="replace")):
            yield _RANK.sub("", _COLOUR.sub("", part)).rstrip()[:LONGEST_LINE]


def _first_exception(lines: Iterator[str]) -> str | None:
    """The first traceback's exception. Later ones are of the ranks, workers and handlers that it upset."""
    error = _next_exception(lines)
    if error is None:
        return None
    after = next(filter(None, lines), "").strip()
    if _PASSES_ON.search(error) or after.startswith(_CAUSED_NEXT):
        return _first_exception(itertools.chain([after], lines)) or error
    if after.startswith(_WHILE_HANDLED) and (following := _first_exception(lines)):
        return f"{error}; while that was handled, {following}"  # either may be the one that matters
    return f"{error} {after}" if error.endswith(":") else error


def _next_exception(lines: Iterable[str]) -> str | None:
    is_in_traceback, before = False, ""
    for line in lines:
        if _TRACEBACK.search(line):
            is_in_traceback = "Exception ignored" not in before
        elif is_in_traceback and (found := _EXCEPTION.fullmatch(line)):
            return found[1] + found[2]
        before = line
    return None


def _first_other_error(lines: Iterator[str]) -> str | None:
    """The first error of a compiler, a shell, C++ or a parser of options."""
    return next((line.strip() for line in lines if _OTHER_ERROR.search(line) and "Warning" not in line), None)


def refused_writes(sandbox: Sandbox, told: news.News, error: str) -> list[str]:
    """What the sandbox refused, if anything, with the way out."""
    if not (paths := told.get(news.REFUSED_WRITE)):
        return []
    # The one that the error names is likeliest to matter, and else the last.
    paths = sorted(paths, key=lambda path: path.rpartition("/")[2] in error)[::-1]
    if sandbox.kind == LANDLOCK:
        way_out = "Give the program that path relative to its working folder, or as an argument"
    else:
        way_out = "Its file system takes no overlay, so give the program another folder to write to"
    return [f"The sandbox refused a write to {some_of(paths)}. {way_out}."]


def refused_network(sandbox: Sandbox, told: news.News, error: str, matters_from: float) -> list[str]:
    """The same for the network. Early lookups may not matter: torchrun makes some that it does without."""
    reached = told.get(news.REACHED, ())
    addresses = [each for each in told.get(news.REFUSED_ADDRESS, ()) if each not in reached]
    if any(float(moment) > matters_from for moment in told.get(news.LOOKED_UP, ())):
        addresses.append("a name server")
    # With no guard, only Hugging Face's libraries are kept from the network.
    signs = _OF_THE_HUB if sandbox.kind == UNGUARDED else _OF_THE_NETWORK
    if addresses:
        cause = f"The program tried to reach {some_of(addresses)}, and a trial has no network."
    elif signs.search(error) and not sandbox.network:
        cause = "A trial has no network."
    else:
        return []
    return [f"{cause} If the program needs one, add --network; what it uploads is then real."]


def lack_of_room(sandbox: Sandbox, file: str) -> str:
    cause = f"it opens {file} for writing, and a copy of that" if file else "what it writes"
    return (
        f"{cause} does not fit in the scratch space {sandbox.scratch}. Set TMPDIR to a folder with more room"
        + (", or open the file for reading only." if file else ".")
    )
