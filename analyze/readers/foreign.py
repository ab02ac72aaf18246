"""Recognises other profilers' files and other accelerators' events, so that a refusal can name them."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterable

from whyidle.analyze.storage.errors import TraceError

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

# These three tables give a format's title and the way out, by a pattern for the file's start, for the name of
# a table in a SQLite file, and for the category of events in a Chrome trace.
HEADS = {
    r'"name":\s*"Allocators"\s*\}': ("a timeline of TensorFlow 1", WITH_TENSORFLOW_2),
    r'\A\s*\{\s*"rocprofiler-sdk-tool"': ("the output of rocprofv3", WITH_FRAMEWORK),
    r'\A("Guid",)?"(Kind|Domain)",[^\n]*"Correlation_Id"': ("a table of rocprofv3", WITH_FRAMEWORK),
    r'"BeginNs"\s*:\s*"\d|\A"?Index"?,"?KernelName': ("the output of rocprof", WITH_FRAMEWORK),
    r"(?m)^==\d+== (NVPROF is|Profiling (application|result))": ("the output of nvprof", WITH_NSYS),
    r"\ANVR\0|(?m:^==PROF== )": ("a report of Nsight Compute, which times single kernels", WITH_NSYS),
}
TABLES = {
    "^rocpd_": ("a rocpd database, as rocprofv3 writes", WITH_FRAMEWORK),
    "^(StringTable$|CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)": ("a database of nvprof", WITH_NSYS),
}
CATEGORIES = {"^Op$": ("a timeline of TensorFlow 1", WITH_TENSORFLOW_2)}
# Each pattern matches the category of an accelerator's events, or the name of its plane in an xplane.
ACCELERATORS = {
    "^mtia_": "Meta's MTIA",
    "^xpu_": "an Intel XPU",
    "^hpu_": "an Intel Gaudi",
    "^privateuse1_": "a plug-in backend of torch",
    "/device:TPU": "a TPU",
}


def refuse(formats: dict[str, tuple[str, str]], texts: Iterable[str]) -> None:
    """Raise an error if one of the texts matches a pattern of HEADS, TABLES or CATEGORIES."""
    for text, pattern in itertools.product(texts, formats):
        if re.search(pattern, text):
            raise _refusal(*formats[pattern])


def refuse_by_head(head: bytes) -> None:
    refuse(HEADS, [head[:HEAD].decode("latin-1")])
    if head.startswith(b"\n") and _is_perfetto(head[:HEAD]):
        way_out = f"If it was made from torch's or JAX's JSON, give whyidle that file. {WITH_NSYS}"
        raise _refusal("a trace in Perfetto's own format", way_out)


def shows_in(head: bytes) -> bool:
    """Whether a JSON or SQLite file that shows no trace of ours begins as another profiler's does."""
    return b"rocpd_" in head or any(re.search(pattern, head[:HEAD].decode("latin-1")) for pattern in HEADS)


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


def _refusal(title: str, way_out: str) -> TraceError:
    return TraceError(f"this is {title}. whyidle does not read that format. {way_out}")
