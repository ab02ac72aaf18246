"""What nvidia-smi shows, so that a report can explain the number that the user came with."""

from __future__ import annotations

import os
import re
import shutil
from typing import Any, Collection, Mapping, NamedTuple

from . import cuda, processes

_NUMBERS = {
    "utilization.gpu": "utilization_percent",
    "memory.used": "memory_used_mib",
    "memory.total": "memory_total_mib",
    "clocks.sm": "clock_mhz",
    "clocks.max.sm": "max_clock_mhz",
}
# These are NVML's bits. Being idle (0x1) and a clock that the user chose (0x2, 0x100) are not throttling.
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}
_THROTTLE_FIELDS = ("clocks_throttle_reasons.active", "clocks_event_reasons.active")  # renamed in new drivers
MOST_SAMPLES = 5000


def _ask(*arguments: str) -> str:
    """What nvidia-smi prints, or nothing if it is absent or fails."""
    program = shutil.which("nvidia-smi")
    return processes.output_of([program, *arguments], seconds=10) if program else ""


def query(kind: str, *fields: str) -> list[list[str]]:
    """Rows of text. Only the last field may hold a comma."""
    text = _ask(f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = [[cell.strip() for cell in line.split(",", len(fields) - 1)] for line in text.splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def _without_desktop(rows: list[list[str]]) -> list[list[str]]:
    """Windows lists each program that draws a window, with no memory. Only those of type C compute."""
    if all(memory.isdigit() for _, memory, _ in rows):
        return rows
    computing = re.findall(r"Process ID\s*: (\d+)\s+Type\s*: (?:M\+)?C\s", _ask("-q", "-d", "PIDS"))
    return [row for row in rows if row[1].isdigit() or row[0] in computing]


def _number(text: str) -> int | None:
    return int(text) if text.isdigit() else None  # else "[N/A]" or "[Not Supported]"


class _Gpu(NamedTuple):
    number: str
    uuid: str
    driver: str
    name: str


class Gpus:
    """nvidia-smi shows every GPU of the machine. On a shared one, most are other people's."""

    def __init__(self, running: list[int] | None = None, have_opened_one: bool = False) -> None:
        """`running` are the processes of a program that is watched from outside, and may use a GPU."""
        self._all = [_Gpu(*row) for row in query("gpu", "index", "uuid", "driver_version", "name")]
        self._visible = _visible(self._all, os.environ)
        self._throttle = next(
            ([field] for field in _THROTTLE_FIELDS if self._all and query("gpu", "index", field)), []
        )
        self._samples: list[tuple[str, dict[str, Any]]] = []
        # Other processes are listed before the program starts. Later we could not tell them from the program,
        # because in a container nvidia-smi shows other process ids than we see.
        rows = query("compute-apps", "pid", "used_memory", "gpu_uuid") if self._all else []
        self._on_gpus = rows
        own = running or ([os.getpid(), *processes.descendants()] if rows else [])
        is_listed = any(_number(pid) in own for pid, _, _ in rows)
        # If a listed process is in our sight, this is no container, and the program would be listed too.
        have_opened_one &= not any(processes.status_of(_number(pid) or 0) for pid, _, _ in rows)
        self.are_in_use = is_listed or have_opened_one
        self._others = _without_desktop([row for row in rows if _number(row[0]) not in own])
        if self._others and not is_listed:
            # Under `profile()` and `attach`, the program may be on its GPU already, under another id.
            for uuid in [gpu.uuid for gpu in self._all] if have_opened_one else cuda.gpus_in_use():
                sharing = [row for row in self._others if row[2] == uuid]
                self._others = [row for row in self._others if row[2] != uuid]
                self._others += [["", "", uuid] for _ in sharing[1:]]

    def used_by(self, pid: int, environment: Mapping[str, str]) -> list[str]:
        """The UUIDs of a running process's GPUs. If nvidia-smi does not list it, those that it can see."""
        self._visible = _visible(self._all, environment)
        return [uuid for process, _, uuid in self._on_gpus if _number(process) == pid]

    def sample(self) -> None:
        for row in query("gpu", "uuid", "index", *_NUMBERS, *self._throttle, "name") if self._all else ():
            bits = int(row[-2], 16) if self._throttle and row[-2].startswith("0x") else 0
            sample = {
                "index": _number(row[1]),
                "name": row[-1],
                **dict(zip(_NUMBERS.values(), map(_number, row[2:]))),
                "throttled_by": [reason for bit, reason in _THROTTLES.items() if bits & bit],
            }
            self._samples.append((row[0], sample))
        del self._samples[:-MOST_SAMPLES]

    def forget_samples(self) -> None:
        self._samples.clear()

    def facts(self, in_use: Collection[str]) -> dict[str, Any]:
        gpus = self._programs(in_use)
        if not gpus:
            return {}
        names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
        return {"gpu": names, "gpu_count": max(len(gpus), len(self._visible)), "driver": gpus[0].driver}

    def samples(self, in_use: Collection[str]) -> list[dict[str, Any]]:
        uuids = {gpu.uuid for gpu in self._programs(in_use)}
        return [sample for uuid, sample in self._samples if uuid in uuids]

    def others(self, in_use: Collection[str]) -> list[dict[str, Any]]:
        uuids = {gpu.uuid for gpu in self._programs(in_use)}
        return [
            {"pid": _number(pid), "memory_mib": _number(memory)}
            for pid, memory, uuid in self._others
            if uuid in uuids
        ]

    def _programs(self, in_use: Collection[str]) -> list[_Gpu]:
        """Return the GPUs that the program's processes said they use, or else the GPUs that it can see."""
        return [gpu for gpu in self._all if gpu.uuid in in_use] if in_use else self._visible


def _visible(gpus: list[_Gpu], environment: Mapping[str, str]) -> list[_Gpu]:
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    # CUDA numbers the fastest first, and nvidia-smi by their slots. With two models, the orders may differ.
    same_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.name for gpu in gpus}) == 1
    found = []
    for word in map(str.strip, listed.split(",")):
        by_uuid = [gpu for gpu in gpus if word.startswith("GPU-") and gpu.uuid.startswith(word)]
        matches = by_uuid or [gpu for gpu in gpus if same_order and gpu.number == word]
        if len(matches) != 1:
            break  # as CUDA does
        found += matches
    return found
