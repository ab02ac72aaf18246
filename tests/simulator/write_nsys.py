"""A run as an Nsight Systems SQLite export, with emit_nvtx's op ranges and no Python frames."""

import random
import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from itertools import groupby

from tests.simulator.machine import AUTOGRAD, MAIN, MS, PID

VM = 1 << 48
GLOBAL_PID = VM | PID << 24
SAMPLE_NS = 1 * MS
GRID = "gridX gridY gridZ blockX blockY blockZ"
ON_DEVICE = "start end deviceId contextId streamId correlationId globalPid"
# Columns are integers unless marked. Like nsys, we leave out the tables that have no rows.
TABLES = {
    "StringIds": "id value:TEXT",
    "META_DATA_EXPORT": "name:TEXT value:TEXT",
    "TARGET_INFO_SYSTEM_ENV": "globalVid devStateName:TEXT name:TEXT nameEnum value:TEXT",
    "TARGET_INFO_GPU": "vmId id name:TEXT totalMemory smCount cuDevice computeMajor computeMinor",
    "TARGET_INFO_CUDA_DEVICE": "gpuId cudaId pid",
    "PROCESSES": "globalPid pid name:TEXT",
    "ThreadNames": "nameId priority globalTid",
    "NVTX_EVENTS": "start end eventType text:TEXT globalTid endGlobalTid textId domainId",
    "OSRT_API": "start end eventClass globalTid nameId returnValue nestingLevel",
    "PROFILER_OVERHEAD": "start end globalTid nameId overheadType",
    "COMPOSITE_EVENTS": "id start cpu threadState globalTid cpuCycles",
    "SAMPLING_CALLCHAINS": "id symbol module kernelMode unresolved stackDepth",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start end eventClass globalTid correlationId nameId returnValue",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{ON_DEVICE} demangledName shortName {GRID}",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{ON_DEVICE} bytes copyKind srcKind dstKind",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{ON_DEVICE} value bytes memKind",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{ON_DEVICE} graphId graphExecId",
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": "start end streamId correlationId globalPid eventId",
    "CUPTI_ACTIVITY_KIND_CUDA_EVENT": "streamId correlationId globalPid eventId",
}
INTEGER = "INTEGER"
COPY_KINDS = {"HtoD": 1, "DtoH": 2, "DtoD": 8}
MIGRATION_KINDS = {"HtoD": 11, "DtoH": 12}
MEMORY_KINDS = {"Pageable": 0, "Pinned": 1, "Device": 2, "Managed": 4}
NONE = 4294967295
API_VERSIONS = {"cudaLaunchKernel": 7000, "cudaLaunchKernelExC": 11060, "cudaGraphLaunch": 10000}


def nvtx_text(span, number):
    if span.kind == "step":
        return "whyidle.step"
    if span.kind in ("op", "annotation"):
        sequence = "" if span.sequence is None else f", seq = {span.sequence}"
        return f"{span.name}{sequence}, op_id = {number}"
    return span.name


def host_rows(sim, string, nvtx):
    for number, span in enumerate(sim.spans, 1):
        times, thread = (span.start, span.end), GLOBAL_PID | span.tid
        if span.kind == "api":
            name = string(f"{span.name}_v{API_VERSIONS.get(span.name, 3020)}")
            yield "CUPTI_ACTIVITY_KIND_RUNTIME", (*times, 0, thread, span.correlation, name, 0)
        elif span.kind == "os":
            yield "OSRT_API", (*times, 27, thread, string(span.name), 0, 0)
        elif span.kind == "overhead":
            yield "PROFILER_OVERHEAD", (*times, thread, string(span.name), 3)
        elif nvtx and span.kind != "python":
            yield "NVTX_EVENTS", (*times, 59, nvtx_text(span, number), thread, None, None, 0)


def sample_rows(sim, string):
    away = [(s.start, s.end) for s in sim.spans if s.tid == AUTOGRAD and s.kind == "op" and not s.parent]
    for start, end, _, function, library in sim.doing:
        for tick in range(-(-start // SAMPLE_NS), -(-end // SAMPLE_NS)) if function else ():
            time = tick * SAMPLE_NS
            tid = AUTOGRAD if any(begun <= time < ended for begun, ended in away) else MAIN
            yield "COMPOSITE_EVENTS", (tick, time, 0, 1, GLOBAL_PID | tid, 1)
            yield "SAMPLING_CALLCHAINS", (tick, string(function), string(f"/usr/lib/{library}"), 0, 0, 0)


def device_rows(sim, string, whole_graphs):
    for correlation, group in groupby(sim.activities, lambda a: a.launch and a.launch.correlation):
        work = list(group)
        for a in work:
            ids = (a.device, 1, a.stream, correlation, GLOBAL_PID)
            if whole_graphs and a.launch and a.launch.name == "cudaGraphLaunch":
                yield "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", (a.start, work[-1].end, *ids, 1, 2)
                break
            if a.kind == "kernel":
                short = re.split(r"[<(]", a.name.removeprefix("void "))[0].split("::")[-1]
                more = (string(a.name), string(short), 128, 1, 1, 256, 1, 1)
            elif a.kind == "memcpy":
                _, direction, source, target = re.findall(r"\w+", a.name)
                kinds = MIGRATION_KINDS if source == "Managed" else COPY_KINDS
                more = (a.bytes, kinds[direction], MEMORY_KINDS[source], MEMORY_KINDS[target])
            else:
                more = (0, a.bytes, MEMORY_KINDS["Device"])
            yield f"CUPTI_ACTIVITY_KIND_{a.kind.upper()}", (a.start, a.end, *ids, *more)


def sync_rows(sim):
    for call, stream, awaited in sim.syncs:
        event_id = NONE if awaited is None else awaited.call.correlation
        ids = (NONE if stream is None else stream, call.correlation, GLOBAL_PID, event_id)
        yield "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", (call.start, call.end, *ids)
        if awaited is not None:
            yield "CUPTI_ACTIVITY_KIND_CUDA_EVENT", (awaited.stream, event_id, GLOBAL_PID, event_id)


def machine_rows(sim, string):
    yield "META_DATA_EXPORT", ("EXPORT_SCHEMA_VERSION", "3.24.8")
    yield "META_DATA_EXPORT", ("SIMULATED", "true")
    yield "TARGET_INFO_SYSTEM_ENV", (VM, "Local (CLI)", "Hostname", 0, sim.machine.host_name)
    yield "PROCESSES", (GLOBAL_PID, PID, "simulated")
    yield "ThreadNames", (string("main"), 20, GLOBAL_PID | MAIN)
    yield "ThreadNames", (string("pt_autograd_0"), 20, GLOBAL_PID | AUTOGRAD)
    for device, name in enumerate(sim.machine.gpus):
        yield "TARGET_INFO_GPU", (VM, device, name, 24 << 30, 128, device, 8, 9)
        yield "TARGET_INFO_CUDA_DEVICE", (device, device, PID)


def write(
    sim,
    path,
    nvtx=True,
    samples=True,
    activities=True,
    whole_graphs=False,
    offset=0,
    shuffle=None,
    syncs=False,
):
    """nvtx=False is a program with no annotation. whole_graphs records each graph as one activity."""
    strings, tables = {}, defaultdict(list)

    def string(text):
        return strings.setdefault(text, len(strings))

    for table, row in [
        *machine_rows(sim, string),
        *host_rows(sim, string, nvtx),
        *(sample_rows(sim, string) if samples else ()),
        *(device_rows(sim, string, whole_graphs) if activities else ()),
        *(sync_rows(sim) if syncs else ()),
    ]:
        tables[table].append(row)
    tables["StringIds"] = [(number, text) for text, number in strings.items()]
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("PRAGMA page_size = 1024; PRAGMA synchronous = OFF; BEGIN")
        for table, rows in tables.items():
            columns = [column.partition(":") for column in TABLES[table].split()]
            db.execute(f"CREATE TABLE {table} ({', '.join(f'{n} {t or INTEGER}' for n, _, t in columns)})")
            if shuffle is not None:
                random.Random(shuffle).shuffle(rows)
            marks = [f"? + {offset}" if name in ("start", "end") else "?" for name, _, _ in columns]
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join(marks)})", rows)
