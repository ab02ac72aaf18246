"""A capture of `whyidle run`: what its capture.json says of the traces, the machine and the run."""

import contextlib
import json
import statistics
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from whyidle.analyze.readers import capture_v2, samples_file
from whyidle.analyze.results import Made
from whyidle.analyze.results.wording import listing
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

MANIFEST = "capture.json"
VERSIONS = (1, 2, 3)
PHASE_FILES = "phase-*"  # a capture's samples file names these traces

Number = float | None
Durations = list[Annotated[float, msgspec.Meta(ge=0, le=1e18)]]


class Thread(msgspec.Struct):
    name: str | None = None
    cpu_percent: Number = None
    core_wait_percent: Number = None


class StoredRun(msgspec.Struct):
    duration_ns: samples_file.Ns
    steps: samples_file.Ns = 0
    steps_after_profiler: samples_file.Ns | None = None
    step_source: str | None = None
    complete: bool = True
    parts: list[Any] = []  # only in format 2, as are a recording's `lines`


class Recording(msgspec.Struct):
    file: str
    rank: int | None = None
    stacks: bool | None = None
    step_source: str | None = None
    unprofiled_step_ns: Durations | None = None
    profiled_step_ns: Durations | None = None
    threads: list[Thread] | None = None
    samples: str | None = None
    run: StoredRun | None = None
    lines: list[Any] | None = None
    modules: dict[str, list[str]] | None = None
    origins: dict[str, Any] | None = None
    machine: dict[str, Any] | None = None
    step_samples: list[samples_file.Small] = []
    batch_sizes: list[samples_file.Small | None] = []


class GpuSample(msgspec.Struct):
    index: int | None = None
    utilization_percent: Number = None
    memory_used_mib: Number = None
    memory_total_mib: Number = None
    clock_mhz: Number = None
    max_clock_mhz: Number = None
    throttled_by: list[str] | None = None


class Note(msgspec.Struct):
    code: str
    message: str


class Capture(msgspec.Struct):
    traces: list[Recording]
    version: int = 1
    engine: str | None = None
    made: Made | None = None
    machine: dict[str, Any] | None = None
    helpers: str | None = None
    gpu_samples: list[GpuSample] | None = None
    other_gpu_processes: list[Any] | None = None
    notes: list[Note] | None = None


def is_capture(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def traces_in(folder: Path) -> list[Path]:
    """The capture's trace files, in the order of their ranks."""
    return [folder / recording.file for recording in _manifest(folder).traces]


def notes_of(folder: Path) -> str:
    return " ".join(note.message for note in _manifest(folder).notes or [])


def lists_as_samples(file: Path) -> bool:
    """Where no profiler ran, a capture names its samples as its trace."""
    folder = _folder_of(file)
    return folder is not None and file.name in [recording.samples for recording in _manifest(folder).traces]


def describe(db: Database, file: Path) -> None:
    """Add what the capture around `file`, if there is one, knows of the machine and the recording."""
    if (folder := _folder_of(file)) is None:
        return
    capture = _manifest(folder)
    recording = next(r for r in capture.traces if (folder / r.file).resolve() == file.resolve())
    machine = (capture.machine or {}) | (recording.machine or {}) | _of_gpus(capture)
    db.facts({f"machine.{key}": value for key, value in machine.items() if value != "unknown"})
    if len(capture.traces) > 1:
        db.fact_if_absent("rank", recording.rank)
        db.fact_if_absent("world_size", max(len(capture.traces), (capture.traces[-1].rank or 0) + 1))
        _check_same_steps(db, capture)
    _load_program(db, recording, f"its {MANIFEST}")
    if recording.samples:
        pid = samples_file.load(db, folder / recording.samples, is_whole_run=recording.run is not None)
        if capture.helpers:
            samples_file.load_helpers(db, folder / capture.helpers, pid if capture.traces[1:] else None)
    db.facts(_of_recording(capture, recording))
    for note in capture.notes or []:
        db.warn(note.code, note.message)


def _of_recording(capture: Capture, recording: Recording) -> dict[str, object]:
    def mean(values: Sequence[float] | None) -> int | None:
        return round(statistics.mean(values)) if values else None

    busy = sorted((t for t in recording.threads or [] if t.cpu_percent), key=lambda t: -(t.cpu_percent or 0))
    return {
        # Format 1 timed its steps after a first short profile, which leaves a process slower.
        "timed_before_profiling": "true" if capture.version > 1 else None,
        "step_samples": mean(recording.step_samples) or None,
        "batch_sizes": " ".join(str(size or 0) for size in recording.batch_sizes),
        "made": capture.made and json.dumps(vars(capture.made)),
        "origins": recording.origins and json.dumps(recording.origins),
        "profiler.engine": capture.engine,
        "profiler.with_stack": "on" if recording.stacks else None,
        "capture.step_source": recording.step_source,
        # The mean, because loader workers make step times bimodal.
        "capture.unprofiled_step_ns": mean(recording.unprofiled_step_ns),
        "capture.profiled_step_ns": mean(recording.profiled_step_ns),
        "capture.cpu_percent": round(sum(t.cpu_percent or 0 for t in busy)) or None,
        "capture.core_wait_percent": round(sum(t.core_wait_percent or 0 for t in busy)) or None,
        "machine.cpu_use_by_thread": ", ".join(f"{t.name} {t.cpu_percent:.0f}%" for t in busy[:4]),
    }


def made_from(facts: Mapping[str, str]) -> Made | None:
    """It is left out if it is not as a recorder writes it."""
    try:
        made = msgspec.json.decode(facts.get("made", ""), type=Made)
        datetime.fromisoformat(made.time).astimezone(UTC)
    except (msgspec.DecodeError, ValueError, OverflowError):
        return None
    return made


def load_from_facts(db: Database) -> None:
    """Before format 4, a --db file kept what it knew of the program as JSON among its facts."""
    taken = "DELETE FROM raw_facts WHERE key IN ('run', 'lines', 'modules') RETURNING key, value"
    try:
        facts = {key: json.loads(value) for key, value in db.connection.execute(taken).fetchall()}
        recording = msgspec.convert(facts | {"file": ""}, Recording)
    except (ValueError, TypeError) as error:
        raise TraceError(f"this database is damaged ({error})") from None
    _load_program(db, recording, "this database")


def _load_program(db: Database, recording: Recording, source: str) -> None:
    modules, run = recording.modules or {}, recording.run
    db.insert("raw_modules", [(root, whose == "own") for whose in modules for root in modules[whose]])
    try:
        sums = capture_v2.convert(msgspec.structs.asdict(run) if run else {}, recording.lines or [])
    except ValueError as error:
        raise TraceError(f"{source} is damaged ({error})") from None
    samples_file.insert(db, sums, is_whole_run=bool(sums.parts))


def _check_same_steps(db: Database, capture: Capture) -> None:
    """Ranks that write to different folders, or that start late, cannot agree on which steps to profile."""
    if len({recording.rank for recording in capture.traces}) < len(capture.traces):
        return  # these are separate programs
    rank_with: dict[tuple[int, int], int] = {}
    for recording in capture.traces:
        if steps := _profiled_steps(recording):
            rank_with.setdefault(steps, recording.rank or 0)
    if len(rank_with) > 1:
        each = [f"{first:,} to {last:,} on rank {rank}" for (first, last), rank in rank_with.items()]
        db.warn(
            "different_steps",
            f"The ranks were profiled over different steps: {listing(each)}. A rank may then have waited "
            "for another one's profiler, so their times in collectives are not compared.",
        )


def _profiled_steps(recording: Recording) -> tuple[int, int] | None:
    """Which of the run's steps are the first and the last in the trace, if the capture says."""
    run, count = recording.run, len(recording.profiled_step_ns or [])
    if not run or not count or run.steps_after_profiler is None or run.step_source != recording.step_source:
        return None
    last = run.steps - run.steps_after_profiler
    return last - count + 1, last


def _of_gpus(capture: Capture) -> dict[str, object]:
    """What nvidia-smi showed for the GPU in most use."""
    by_gpu: dict[int | None, list[GpuSample]] = {}
    for sample in capture.gpu_samples or []:
        by_gpu.setdefault(sample.index, []).append(sample)
    seen: dict[str, object] = {"other_processes": len(capture.other_gpu_processes or []) or None}
    if by_gpu:
        samples = max(by_gpu.values(), key=lambda each: sum(s.utilization_percent or 0 for s in each))
        for key in GpuSample.__struct_fields__[1:-1]:
            if values := [getattr(s, key) for s in samples if getattr(s, key) is not None]:
                seen[key] = round(statistics.mean(values))
        reasons = sorted({reason for sample in samples for reason in sample.throttled_by or []})
        seen["throttled_by"] = ", ".join(reasons)
    return {f"nvidia_smi.{key}": value for key, value in seen.items() if value is not None}


def _folder_of(file: Path) -> Path | None:
    for folder in filter(is_capture, file.resolve().parents[:5]):
        with contextlib.suppress(TraceError):  # someone else's capture.json; the file stands by itself
            if file.resolve() in [trace.resolve() for trace in traces_in(folder)]:
                return folder
    return None


def _manifest(folder: Path) -> Capture:
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["version"] not in VERSIONS:
            raise TraceError(
                f"this capture has format version {document['version']}. Upgrade whyidle to read it."
            )
        capture = msgspec.convert(document, Capture)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise TraceError(f"its {MANIFEST} is damaged ({error}). Name the trace file in it instead.") from None
    names = [name for recording in capture.traces for name in (recording.file, recording.samples) if name]
    names += filter(None, [capture.helpers])
    if any(not (folder / name).resolve().is_relative_to(folder.resolve()) for name in names):
        raise TraceError(f"its {MANIFEST} names a file outside the folder.")
    capture.traces.sort(key=lambda recording: recording.rank or 0)
    return capture
