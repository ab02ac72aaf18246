"""Recognises other profilers' files and other accelerators' events, so that a refusal can name them."""

import contextlib
import io
import re
from collections.abc import Container, Iterable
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
# Only this many bytes at a file's start are searched for a format's pattern.
HEAD = 4096


@dataclass(frozen=True)
class Foreign:
    title: str
    way_out: str
    head: bytes = b""  # a pattern for the file's start
    table: str = ""  # a pattern for a table's name, in a SQLite file
    category: str = ""  # the category of its events, in a Chrome trace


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
# Each pattern matches the category of an accelerator's events, or the name of its plane in an xplane.
ACCELERATORS = {
    "^mtia_": "Meta's MTIA",
    "^xpu_": "an Intel XPU",
    "^hpu_": "an Intel Gaudi",
    "^privateuse1_": "a plug-in backend of torch",
    "/device:TPU": "a TPU",
}


def refuse_by_head(head: bytes) -> None:
    _refuse(each for each in FORMATS if each.head and re.search(each.head, head[:HEAD]))
    if head.startswith(b"\n") and _is_perfetto(head[:HEAD]):
        _refuse([PERFETTO])


def refuse_by_tables(tables: Iterable[str]) -> None:
    _refuse(each for table in tables for each in FORMATS if each.table and re.match(each.table, table))


def refuse_by_categories(categories: Container[str]) -> None:
    _refuse(each for each in FORMATS if each.category and each.category in categories)


def accelerator(names: Iterable[str]) -> str | None:
    """Name the accelerator, other than an NVIDIA or AMD GPU, that these categories or planes belong to."""
    titles = (title for name in names for pattern, title in ACCELERATORS.items() if re.search(pattern, name))
    return next(titles, None)


def _is_perfetto(head: bytes) -> bool:
    """Perfetto's files and xplanes are both lists of messages, but only Perfetto's have a field 10."""
    from google.protobuf.message import DecodeError  # importing protobuf takes a while

    from whyidle.analyze.readers.xla import wire

    file, packets = io.BytesIO(head), 0
    with contextlib.suppress(EOFError, DecodeError):
        for entry in wire.fields(file, 0, len(head)):
            if entry.number == 1:
                packets += any(field.number == 10 for field in wire.fields(file, entry.body, entry.end))
    return packets >= 3


def _refuse(matches: Iterable[Foreign]) -> None:
    for match in matches:
        raise TraceError(f"this is {match.title}. whyidle does not read that format. {match.way_out}")
