"""Long traces, most of them made by repeating real ones end to end."""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from whyidle.analyze.readers.xla import wire

NSYS_COPIES = 250
# The source has 4.8 ranges for each kernel; this many in a hundred make it 3.
NSYS_RANGES_KEPT = 63
XPLANE_COPIES = 60
BATCH_SIZE = 200


class Inputs:
    """Each is made when first asked for, and kept in `folder`."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.data, self.folder = data, folder
        folder.mkdir(parents=True, exist_ok=True)

    def _kept(self, name: str, make: Callable[[Path], object]) -> Path:
        path, draft = self.folder / name, self.folder / f"draft-{name}"
        if not path.exists():
            print(f"making {name}", file=sys.stderr)
            make(draft)
            draft.rename(path)
        return path

    def real(self, name: str) -> Path:
        return self.data / "corpus" / name

    def tiled(self, name: str, copies: int) -> Path:
        command = [
            sys.executable,
            self.data / "tools/tile_trace.py",
            self.real(f"torch/{name}.json.gz"),
            str(copies),
        ]
        return self._kept(f"{name}-{copies}.json", lambda out: subprocess.run([*command, out], check=True))

    def compressed(self, source: Path) -> Path:
        def make(out: Path) -> None:
            with source.open("rb") as plain, gzip.open(out, "wb", compresslevel=6) as packed:
                shutil.copyfileobj(plain, packed)

        return self._kept(f"{source.name}.gz", make)

    def damaged(self, source: Path) -> Path:
        """With an unescaped quote in one name, half way through."""

        def make(out: Path) -> None:
            text = source.read_bytes()
            at = text.index(b"aten::", len(text) // 2)
            out.write_bytes(text[:at] + b'a"b ' + text[at:])

        return self._kept(f"damaged-{source.name}", make)

    def nsys(self) -> Path:
        return self._kept(
            "long.sqlite", lambda out: _tile_export(self.real("nsys/train_before_2gpu.sqlite"), out)
        )

    def xplane(self) -> Path:
        return self._kept(
            "long.xplane.pb", lambda out: _tile_xplane(self.real("xla/tensorflow_8gpu.xplane.pb"), out)
        )

    def steps(self, count: int) -> Path:
        """A simulated loop of short steps, each with four launches and a sync."""
        return self._kept(f"simulated-steps-{count}.json", lambda out: _write_steps(count, out))

    def batch(self) -> Path:
        def make(out: Path) -> None:
            out.mkdir(exist_ok=True)
            names = ("bert_h100", "bert_mi300", "mlp_eager_rtx5080", "lm_compiled_rtx30")
            for number in range(BATCH_SIZE):
                shutil.copyfile(
                    self.real(f"torch/{names[number % len(names)]}.json.gz"), out / f"{number}.json.gz"
                )

        return self._kept("batch", make)

    def job(self, ranks: int) -> Path:
        """One small trace as every rank of a job."""

        def make(out: Path) -> None:
            out.mkdir(exist_ok=True)
            trace = json.loads(gzip.decompress(self.real("torch/mlp_eager_rtx5080.json.gz").read_bytes()))
            for rank in range(ranks):
                job = {"distributedInfo": {"rank": rank, "world_size": ranks}}
                (out / f"rank{rank}.json").write_text(json.dumps(trace | job), encoding="utf-8")

        return self._kept(f"job-{ranks}", make)


def _tile_export(source: Path, out: Path) -> None:
    export = sqlite3.connect(shutil.copyfile(source, out))
    export.execute("DELETE FROM NVTX_EVENTS WHERE eventType = 59 AND rowid % 100 >= ?", [NSYS_RANGES_KEPT])
    [(period, stride)] = export.execute(
        "SELECT max(end) - min(start) + 1000000, max(correlationId) + 1 FROM "
        "(SELECT start, end, correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME "
        "UNION ALL SELECT start, end, correlationId FROM CUPTI_ACTIVITY_KIND_KERNEL)"
    )
    shifts = {"start": period, "end": period, "correlationId": stride}
    for table in (
        "NVTX_EVENTS",
        *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME")),
    ):
        columns = [row[1] for row in export.execute(f"PRAGMA table_info({table})")]
        [(last,)] = export.execute(f"SELECT max(rowid) FROM {table}")
        for copy in range(1, NSYS_COPIES):
            shifted = ", ".join(f"[{c}] + {copy * shifts[c]}" if c in shifts else f"[{c}]" for c in columns)
            export.execute(f"INSERT INTO {table} SELECT {shifted} FROM {table} WHERE rowid <= {last}")
    export.commit()
    export.close()


def _field(number: int, body: bytes) -> bytes:
    header, length = bytearray([number << 3 | 2]), len(body)
    while length >= 128:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + body


def _tile_xplane(source: Path, out: Path) -> None:
    period_ps, stride = 10**12, 10**6
    data = source.read_bytes()
    with source.open("rb") as file, out.open("wb") as long:
        for plane in list(wire.fields(file, 0, len(data))):
            if plane.number != wire.PLANE_OF_SPACE:
                continue
            members = list(wire.fields(file, plane.body, plane.end))
            body = [data[m.start : m.end] for m in members if m.number != wire.LINE_OF_PLANE]
            stats = wire.Plane.FromString(b"".join(body)).stat_metadata
            ids = {entry.key for entry in stats if entry.value.name == b"correlation_id"}
            for member in (m for m in members if m.number == wire.LINE_OF_PLANE):
                line = wire.Line.FromString(data[member.body : member.end])
                copies = []
                for _ in range(XPLANE_COPIES):
                    copies.append(line.SerializeToString())  # joined messages join their events
                    for event in line.events:
                        event.offset_ps += period_ps
                        for stat in (stat for stat in event.stats if stat.metadata_id in ids):
                            kind = "unsigned" if stat.HasField("unsigned") else "signed"
                            setattr(stat, kind, getattr(stat, kind) + stride)
                body.append(_field(wire.LINE_OF_PLANE, b"".join(copies)))
            long.write(_field(wire.PLANE_OF_SPACE, b"".join(body)))


def _write_steps(count: int, out: Path) -> None:
    def event(cat: str, name: str, ts: int, dur: int, pid: int = 1, **args: int) -> dict[str, object]:
        return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": 1, "ts": ts, "dur": dur, "args": args}

    events = []
    for step in range(count):
        start = 1000 + 200 * step
        events.append(event("user_annotation", f"ProfilerStep#{step}", start, 200))
        for op in range(4):
            at, number = start + 40 * op, 5 * step + op
            events += [
                event("cpu_op", "aten::mm", at, 30),
                event("cuda_runtime", "cudaLaunchKernel", at + 20, 5, correlation=number),
                event("kernel", "gemm", at + 28, 20, pid=0, device=0, stream=7, correlation=number),
            ]
        events.append(
            event("cuda_runtime", "cudaStreamSynchronize", start + 155, 15, correlation=5 * step + 4)
        )
    out.write_text(json.dumps({"simulated": True, "traceEvents": events}), encoding="utf-8")
