"""What nvidia-smi shows, so that a report can explain the number that the user came with."""

from __future__ import annotations

import shutil
import subprocess
import time
from typing import Any

_NUMBERS = {
    "utilization.gpu": "utilization_percent",
    "memory.used": "memory_used_mib",
    "memory.total": "memory_total_mib",
    "clocks.sm": "clock_mhz",
    "clocks.max.sm": "max_clock_mhz",
}
# NVML's bits. Being idle (0x1) and a chosen clock (0x2, 0x100) are no throttling.
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}
_THROTTLE_FIELDS = ("clocks_throttle_reasons.active", "clocks_event_reasons.active")  # renamed in new drivers
MOST_SAMPLES = 5000


def query(kind: str, *fields: str) -> list[list[str]]:
    """Rows of text, or none if nvidia-smi is absent or fails. Only the last field may hold a comma."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    command = [program, f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = [[cell.strip() for cell in line.split(",", len(fields) - 1)] for line in done.stdout.splitlines()]
    return [row for row in rows if len(row) == len(fields)] if done.returncode == 0 else []


def _number(text: str) -> int | None:
    return int(text) if text.isdigit() else None  # else "[N/A]" or "[Not Supported]"


class Gpus:
    def __init__(self) -> None:
        rows = query("gpu", "driver_version", "name")
        self.facts: dict[str, Any] = {}
        if rows:
            names = ", ".join(dict.fromkeys(name for _, name in rows))
            self.facts = {"gpu": names, "gpu_count": len(rows), "driver": rows[0][0]}
        self._throttle = next(
            ([field] for field in _THROTTLE_FIELDS if rows and query("gpu", "index", field)), []
        )
        self._samples: list[tuple[float, dict[str, Any]]] = []
        # Asked before the program starts: in a container, nvidia-smi's process ids are not the ones we see.
        processes = query("compute-apps", "pid", "used_memory") if rows else []
        self.others = [{"pid": _number(pid), "memory_mib": _number(memory)} for pid, memory in processes]

    def sample(self) -> None:
        if not self.facts:
            return
        began = time.time()
        rows = query("gpu", "index", *_NUMBERS, *self._throttle, "name")
        for row in rows:
            bits = int(row[-2], 16) if self._throttle and row[-2].startswith("0x") else 0
            sample = {
                "index": _number(row[0]),
                "name": row[-1],
                **dict(zip(_NUMBERS.values(), map(_number, row[1:]))),
                "throttled_by": [reason for bit, reason in _THROTTLES.items() if bits & bit],
            }
            self._samples.append(((began + time.time()) / 2, sample))
        del self._samples[:-MOST_SAMPLES]

    def samples(self, spans: list[list[float]]) -> list[dict[str, Any]]:
        return [sample for at, sample in self._samples if any(began <= at <= ended for began, ended in spans)]
