"""Other profilers' files and other accelerators' events, so that a refusal can name them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from whyidle.analyze.errors import TraceError

WITH_FRAMEWORK = (
    "Record with the framework's own profiler, which sees AMD GPUs too: `whyidle run -- python train.py`, or "
    "torch.profiler, or JAX's."
)
WITH_NSYS = (
    "Record a timeline with `whyidle run -- COMMAND`, or with Nsight Systems (`nsys profile COMMAND`)."
)
WITH_TENSORFLOW_2 = (
    "Record with TensorFlow 2, where `tf.compat.v1` code runs too: `whyidle run -- python train.py`, or "
    "`tf.profiler.experimental.start`."
)
# A file is known by a mark this near its start.
HEAD = 4096
# A protobuf's field begins with two integers of varying length: its tag, and its value or size.
FIELD = re.compile(rb"([\x80-\xff]{0,4}[\x00-\x7f])([\x80-\xff]{0,9}[\x00-\x7f])")


@dataclass(frozen=True)
class Foreign:
    title: str
    way_out: str
    head: bytes = b""  # a pattern
    table: str = ""  # a pattern, for a SQLite file
    category: str = ""  # of its events, for a Chrome trace


FORMATS = (
    Foreign(
        "a timeline of TensorFlow 1", WITH_TENSORFLOW_2, head=rb'"name":\s*"Allocators"\s*\}', category="Op"
    ),
    Foreign("the output of rocprofv3", WITH_FRAMEWORK, head=rb'\A\s*\{\s*"rocprofiler-sdk-tool"'),
    Foreign(
        "a table of rocprofv3", WITH_FRAMEWORK, head=rb'\A("Guid",)?"(Kind|Domain)",[^\n]*"Correlation_Id"'
    ),
    Foreign("a rocpd database, as rocprofv3 writes", WITH_FRAMEWORK, table="rocpd_"),
    Foreign("the output of rocprof", WITH_FRAMEWORK, head=rb'"BeginNs"\s*:\s*"\d|\A"?Index"?,"?KernelName'),
    Foreign(
        "the output of nvprof", WITH_NSYS, head=rb"(?m)^==\d+== (NVPROF is|Profiling (application|result))"
    ),
    Foreign("a database of nvprof", WITH_NSYS, table="StringTable$|CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"),
    Foreign(
        "a report of Nsight Compute, which times single kernels", WITH_NSYS, head=rb"\ANVR\0|(?m:^==PROF== )"
    ),
)
PERFETTO = Foreign(
    "a trace in Perfetto's own format",
    f"If it was made from torch's or JAX's JSON, give whyidle that file. {WITH_NSYS}",
)
# What their events' categories begin with, or their planes' names contain.
ACCELERATORS = {
    "^mtia_": "Meta's MTIA",
    "^xpu_": "an Intel XPU",
    "^hpu_": "an Intel Gaudi",
    "^privateuse1_": "a plug-in backend of torch",
    "/device:TPU": "a TPU",
}


def refuse_by_head(head: bytes) -> None:
    _refuse(each for each in FORMATS if each.head and re.search(each.head, head[:HEAD]))
    if _is_perfetto(head):
        _refuse([PERFETTO])


def refuse_by_tables(tables: Iterable[str]) -> None:
    _refuse(each for table in tables for each in FORMATS if each.table and re.match(each.table, table))


def refuse_by_categories(categories: Iterable[str]) -> None:
    _refuse(
        each for category in categories for each in FORMATS if each.category and each.category == category
    )


def accelerator(names: Iterable[str]) -> str | None:
    """The device that is no NVIDIA or AMD GPU, if events that were left out are of one."""
    titles = (title for name in names for pattern, title in ACCELERATORS.items() if re.search(pattern, name))
    return next(titles, None)


def _is_perfetto(head: bytes) -> bool:
    """Like an xplane, it is a protobuf's list. Only its entries have a field 10, their writer's number."""
    packets = [content for number, content in _fields(head[:HEAD]) if number == 1]
    return head.startswith(b"\n") and sum((10, None) in _fields(each or b"") for each in packets) >= 3


def _fields(message: bytes) -> Iterator[tuple[int, bytes | None]]:
    """The number and content of a protobuf's leading fields. An integer has no content."""
    at = 0
    while field := FIELD.match(message, at):
        tag, value = (sum((byte & 127) << 7 * n for n, byte in enumerate(each)) for each in field.groups())
        if tag & 7 not in (0, 2):
            return
        at = field.end() + (value if tag & 7 else 0)
        if at > len(message):
            return
        yield tag >> 3, message[field.end() : at] if tag & 7 else None


def _refuse(matches: Iterable[Foreign]) -> None:
    for match in matches:
        raise TraceError(f"this is {match.title}. whyidle does not read that format. {match.way_out}")
