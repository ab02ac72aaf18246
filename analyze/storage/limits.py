"""Bounds on input and resources. Each is well above real traces, and an environment variable raises it."""

import os
from dataclasses import dataclass

from whyidle.analyze.storage.errors import TraceError

MB = 1 << 20


class PastLimit(TraceError):
    """Input that is too large. Nothing passes over this, as it may over damage."""


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str
    scale: int = 1

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, str(self.default))
        if not text.isdecimal() or not int(text):
            raise TraceError(f"{self.variable} must be a whole number above 0, not {text!r}")
        return int(text) * self.scale

    def check(self, amount: float, what: str) -> None:
        if amount > self.value:
            raise PastLimit(
                f"{what} is past the limit of {self.value // self.scale:,} {self.unit}. "
                f"If this is a real trace, raise the limit with the environment variable {self.variable}."
            )


TRACE_SIZE = Limit("WHYIDLE_MAX_TRACE_MB", 64_000, "MB", MB)
# Real traces unpack to 10 to 40 times their size. A decompression bomb hits this limit before TRACE_SIZE.
COMPRESSION = Limit("WHYIDLE_MAX_COMPRESSION", 200, "times the compressed size")
# Up to this unpacked size any ratio is allowed, because a small trace may be very repetitive.
ALWAYS_ALLOWED = 256 * MB
MEMBERS = Limit("WHYIDLE_MAX_ARCHIVE_FILES", 20_000, "files")
EVENT_SIZE = Limit("WHYIDLE_MAX_EVENT_MB", 32, "MB", MB)
NESTING = Limit("WHYIDLE_MAX_NESTING", 200, "levels")
MEMORY = Limit("WHYIDLE_MEMORY_MB", 450, "MB", MB)


def check_unpacked(size: int, packed_size: int) -> None:
    TRACE_SIZE.check(size, "the unpacked size")
    if size > ALWAYS_ALLOWED:
        COMPRESSION.check(size / packed_size, "the unpacked size")
