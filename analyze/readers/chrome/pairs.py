"""Joins begin and end events into the complete events that profilers write. Converters often write pairs."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

import msgspec

Event = dict[str, Any]

# Times since 1970 do not fit a double.
DECODER = msgspec.json.Decoder(float_hook=Decimal)
ENCODER = msgspec.json.Encoder(decimal_format="number")


class Pairing:
    def __init__(self) -> None:
        self._open: dict[str, list[Event]] = defaultdict(list)
        self._never_begun = 0

    @property
    def unpaired(self) -> int:
        return self._never_begun + sum(map(len, self._open.values()))

    def join(self, array: bytes) -> bytes:
        """Return a complete event for each pair that ends in this array. Pass arrays in the file's order."""
        events = (event for event in DECODER.decode(array) if isinstance(event, dict))
        return ENCODER.encode(list(filter(None, map(self._take, events))))

    def _take(self, event: Event) -> Event | None:
        if event.get("ph") not in ("B", "E"):
            return None
        stack = self._open[f"{event.get('pid')}/{event.get('tid')}"]
        if event["ph"] == "B":
            stack.append(event)
            return None
        if not stack:
            self._never_begun += 1
            return None
        return _joined(stack.pop(_closed_by(stack, event.get("name"))), event)


def _closed_by(stack: list[Event], name: object) -> int:
    """An end closes the innermost open event of its name. Kernels do not nest: the oldest ends first."""
    nearby = range(-min(len(stack), 8), 0)
    namesakes = [at for at in nearby if stack[at].get("name") == name] or [-1]
    return namesakes[0] if stack[-1].get("cat") == "kernel" else namesakes[-1]


def _joined(begin: Event, end: Event) -> Event:
    times = [event.get("ts") for event in (begin, end)]
    has_times = all(isinstance(time, int | Decimal) and abs(float(Decimal(time))) < 1e19 for time in times)
    args: Event = {}
    for event in (begin, end):
        if isinstance(event.get("args"), dict):
            args |= event["args"]
    return begin | {"ph": "X", "dur": end["ts"] - begin["ts"] if has_times else None, "args": args}
