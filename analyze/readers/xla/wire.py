"""The messages of an xplane.pb, a piece at a time.

The protobuf library wants a whole message in memory, and refuses one over 2 GB. So we step over the outer
fields by their lengths, and give it short runs of whole fields, each of which is a valid message too.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from whyidle.analyze.storage import limits

RUN_BYTES = 2 * limits.MB
LONGEST_HEADER = 20
PLANE_OF_SPACE, LINE_OF_PLANE = 1, 3

# These are the fields that we use, each with its number and type; * marks a repeated field. Text is read as
# bytes, since it need not be valid UTF-8. Unsigned numbers are read as signed, so that they fit a BIGINT.
SCHEMA = {
    "Space": {"errors": (2, "*bytes"), "warnings": (3, "*bytes"), "hostnames": (4, "*bytes")},
    "Plane": {
        "name": (2, "bytes"),
        "event_metadata": (4, "*Entry"),
        "stat_metadata": (5, "*Entry"),
        "stats": (6, "*Stat"),
    },
    "Entry": {"key": (1, "int64"), "value": (2, "Metadata")},
    "Metadata": {"name": (2, "bytes"), "display_name": (4, "bytes")},
    "Line": {"id": (1, "int64"), "name": (2, "bytes"), "timestamp_ns": (3, "int64"), "events": (4, "*Event")},
    "Event": {
        "metadata_id": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, "*Stat"),
    },
    "Stat": {
        "metadata_id": (1, "int64"),
        "unsigned": (3, "int64"),
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "reference": (7, "int64"),
    },
}


def _declare() -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto")
    for name, members in SCHEMA.items():
        message = file.message_type.add(name=name)
        for member, (number, kind) in members.items():
            field = message.field.add(name=member, number=number)
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            field.type = {"int64": field.TYPE_INT64, "bytes": field.TYPE_BYTES}.get(kind, field.TYPE_MESSAGE)
            if kind in SCHEMA:
                field.type_name = f".{kind}"
    # A pool of our own cannot clash with TensorFlow's declarations in the same process.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    wanted = ("Space", "Plane", "Line")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in wanted]


Space, Plane, Line = _declare()


class Field(NamedTuple):
    number: int
    start: int  # the offset of its tag
    body: int
    end: int


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise DecodeError("a number has no end")


def _header(data: bytes, at: int) -> tuple[int, int, int]:
    """Return a field's number and its body's start and end. Raises IndexError if `data` is too short."""
    tag, body = _varint(data, at)
    match tag & 7:
        case 2:
            length, body = _varint(data, body)
            return tag >> 3, body, body + length
        case 0 if tag:
            return tag >> 3, body, _varint(data, body)[1]
        case 1 | 5 as wire:
            return tag >> 3, body, body + (8 if wire == 1 else 4)
    raise DecodeError("a field has no known type")


def fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """Yield the fields between two offsets. Raises EOFError if the last field runs past `end`."""
    while start < end:
        file.seek(start)
        try:
            number, body, length = _header(file.read(LONGEST_HEADER), 0)
        except IndexError:
            raise EOFError from None
        if start + length > end:
            raise EOFError
        yield Field(number, start, start + body, start + length)
        start += length


def read(file: BinaryIO, field: Field) -> bytes:
    limits.EVENT_SIZE.check(field.end - field.start, "one record of the profile")
    file.seek(field.start)
    return file.read(field.end - field.start)


def runs(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """Yield the bytes between two offsets, in runs that each hold only whole fields."""
    while start < end:
        file.seek(start)
        run = file.read(min(RUN_BYTES, end - start))
        if start + len(run) < end:
            run = run[: _whole_fields(run)] or read(file, next(fields(file, start, end)))
        yield run
        start += len(run)


def _whole_fields(data: bytes) -> int:
    at, safe = 0, len(data) - LONGEST_HEADER
    while at < safe:
        length = data[at + 1]
        # Nearly every field is an event of under 128 bytes.
        end = at + 2 + length if data[at] == 0x22 and length < 128 else _header(data, at)[2]
        if end > len(data):
            break
        at = end
    return at
