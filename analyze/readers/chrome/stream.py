"""Cuts a Chrome trace into pieces that each hold whole events, and mends those that are damaged.

A well-formed piece is never parsed here. A damaged piece is halved until only the damaged event is left.
"""

import codecs
import itertools
import json
import re
import threading
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from whyidle.analyze.readers.chrome import repair
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage import limits
from whyidle.analyze.storage.errors import TraceError

ARRAY_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
# Quotes inside a valid string are escaped, so this pattern never matches within a name. It may match within
# an event's args, which _is_event rules out.
BETWEEN_OBJECTS = re.compile(rb'\}\s*,\s*(\{\s*"\w+"\s*:)')
STARTS_WITH_PHASE = re.compile(rb'\{\s*"ph"\s*:')
PIECE = 4 * limits.MB
NEAR = 1 << 12
BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))

# The text of some events, with commas between them. It stays in parts, since joining them would copy it.
Text = list[bytes | memoryview]


class EventStream:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.header: dict[str, Any] = {}  # the top-level keys beside traceEvents
        self.repaired = 0
        self.lost = 0
        self.truncated = False
        self.trailing_text = False
        self._bare = False
        self._counting = threading.Lock()  # pieces are mended by the threads that parse them

    def pieces(self) -> Iterator[Text]:
        """None is empty. Only the last is checked here: pass any array that DuckDB rejects to `mended`."""
        blocks = self.source.blocks(min(PIECE, limits.EVENT_SIZE.value // 2))
        pending = b""
        held: Text = []
        for block in itertools.chain([self._read_header(blocks)], blocks):
            if not (cut := _last_boundary(block)):
                block, pending = pending + block, b""
                cut = _last_boundary(block)
            if cut:
                if held:
                    yield held
                held = [pending, memoryview(block)[: cut[0]]]
            pending = block[cut[1] :] if cut else block
            limits.EVENT_SIZE.check(len(pending), "the size of one event")
        with self._counting:
            checked = self._valid(b"".join([b"[", *held, b"]"]))
            last = _joined([checked, self._read_end(pending.decode(errors="replace"))])
        if last != b"[]":
            yield [last[1:-1]]

    def mended(self, array: bytes) -> bytes:
        with self._counting:
            return self._valid(array)

    def _read_header(self, blocks: Iterator[bytes]) -> bytes:
        text = b""
        for block in blocks:
            text = (text + block).removeprefix(codecs.BOM_UTF8)
            if start := ARRAY_START.search(text):
                self._bare = not start[0].startswith(b'"')
                if not self._bare:
                    self._read_head(text[: start.start()])
                return text[start.end() :]
            limits.EVENT_SIZE.check(len(text), 'the text before any "traceEvents"')
        if b'"nodes"' in text:
            raise TraceError(
                "this is a PyTorch execution trace, which has no times. "
                "Use the file from torch.profiler's export_chrome_trace, or record with `whyidle run`."
            )
        raise TraceError('this JSON file is no profiler trace, or ends early: it has no "traceEvents" list.')

    def _read_head(self, head: bytes) -> None:
        whole = head + b'"traceEvents": null}'
        if _is_valid(whole):  # the repair is slow, so a valid header skips it
            self.header |= json.loads(whole, parse_int=_whole)
        else:
            text = head.decode(errors="replace")
            self._read_members(text, text.find("{") + 1)

    def _read_members(self, text: str, at: int) -> int:
        """Read top-level keys, and return where they end."""
        while (at := repair.skip_filler(text, at)) < len(text) and text[at] != "}":
            start = at
            try:
                key, value, at = repair.read_member(text, at)
            except repair.Unreadable:
                self.repaired += 1
                following = repair.KEY.search(text, start + 1)
                at = following.start() if following else len(text.rstrip().removesuffix("}"))
                continue
            self.header[json.loads(key)] = json.loads(value, parse_int=_whole)
            self.repaired += not _is_valid(("{" + text[start:at] + "}").encode())
        return at

    def _read_end(self, text: str) -> bytes:
        """Read the last event, the end of the list, and the keys after the list."""
        events, at = self._mend(text, last=True)
        self.truncated = at >= len(text) or self.source.cut_short
        if at < len(text):
            at = at + 1 if self._bare else self._read_members(text, at + 1) + 1
            self.truncated |= at > len(text)
            self.trailing_text |= bool(text[at:].strip())
        return b"[" + events + b"]"

    def _valid(self, array: bytes) -> bytes:
        if _is_valid(array):
            return array
        events = array[1:-1]
        if cut := _first_boundary(events, len(events) // 2) or _first_boundary(events, 0):
            return _joined([self._valid(b"[" + half + b"]") for half in (events[: cut[0]], events[cut[1] :])])
        text = events.decode(errors="replace")
        mended, at = self._mend(text)
        self.trailing_text |= at < len(text)
        self.repaired += "\ufffd" in text and _is_valid(b"[" + text.encode() + b"]")
        return b"[" + mended + b"]"

    def _mend(self, text: str, last: bool = False) -> tuple[bytes, int]:
        """Read events up to the end of the text or of the list, and return where that is."""
        events = []
        at = 0
        while (at := repair.skip_filler(text, at)) < len(text) and text[at] != "]":
            start = at
            try:
                if text[at] != "{" and text[at] != "[":
                    raise repair.Unreadable
                event, at = repair.read_value(text, at)
            except repair.Unreadable as error:
                cut_off = isinstance(error, repair.Incomplete)
                self.lost += not (cut_off and last)
                # An event starts on a line of its own in the files that profilers damage.
                resume = None if cut_off and last else re.search(r'\n\s*(?=\{\s*"|\])', text[start + 1 :])
                at = start + 1 + resume.end() if resume else len(text)
                continue
            events.append(event)
            self.repaired += not _is_valid(text[start:at].encode()) or (last and "\ufffd" in text[start:at])
        return ",".join(events).encode(), at


def _joined(arrays: list[bytes]) -> bytes:
    return b"[" + b",".join(filter(None, (array[1:-1] for array in arrays))) + b"]"


def _whole(digits: str) -> int | None:
    return int(digits) if len(digits) < 20 else None


def _is_valid(text: bytes) -> bool:
    try:
        if not text.isascii():
            text.decode()
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    # Brackets within names count as nesting here. If that seems too deep, the repair measures the true depth.
    steps = np.frombuffer(text.translate(BRACKETS_AS_STEPS, ALL_BUT_BRACKETS), np.int8)
    return bool(steps.cumsum().max(initial=0) <= limits.NESTING.value)


def _is_event(text: bytes, at: int) -> bool:
    if STARTS_WITH_PHASE.match(text, at):
        return True
    try:
        value, _ = repair.read_value(text[at : at + 16 * NEAR].decode(errors="replace"), 0)
    except repair.Unreadable:
        return False
    return "ph" in json.loads(value, parse_int=_whole)


def _first_boundary(text: bytes, since: int) -> tuple[int, int] | None:
    """Return the first place after `since` where one event ends and the next begins."""
    for match in BETWEEN_OBJECTS.finditer(text, since):
        if _is_event(text, match.start(1)):
            return match.start() + 1, match.start(1)
    return None


def _last_boundary(text: bytes) -> tuple[int, int] | None:
    reach = NEAR
    while True:
        for match in reversed(list(BETWEEN_OBJECTS.finditer(text, max(0, len(text) - reach)))):
            if _is_event(text, match.start(1)):
                return match.start() + 1, match.start(1)
        if reach >= len(text):
            return None
        reach *= 16
