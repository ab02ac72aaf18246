"""Collects the facts about the host by which `whyidle compare` tells two machines apart."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
import time
from pathlib import Path
from typing import Any, Mapping

# The only environment variables that are ever stored.
HARMLESS = (
    "AMD_SERIALIZE_KERNEL",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "HIP_LAUNCH_BLOCKING",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)


def host_facts(pid: int | None = None) -> dict[str, Any]:
    """Here and below, `pid` is that of the process to tell of. By default it is this one."""
    facts = {
        "os": f"{platform.system()} {platform.release()}",
        "cpu": _cpu_name(),
        "cores": os.cpu_count(),
        "cpu_quota": cpu_quota(pid=pid),
        "load": round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
        "python": None,  # the program may run in another Python than ours
    }
    if pid is not None:
        facts.update(dict.fromkeys(settings(os.environ)), usable_cores=len(usable_cores(pid)) or None)
    return process_facts(facts)


def process_facts(more: dict[str, Any]) -> dict[str, Any]:
    """Return the facts about this process together with `more`, and leave out each one that is None."""
    facts = {
        "python": platform.python_version(),
        "usable_cores": len(usable_cores()),
        "speed_probe_ns": speed_probe(),
        **settings(os.environ),
    }
    return {key: value for key, value in {**facts, **more}.items() if value is not None}


def settings(environment: Mapping[str, str]) -> dict[str, str]:
    return {f"env.{name}": environment[name] for name in HARMLESS if name in environment}


def usable_cores(pid: int | None = None) -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    try:
        return sorted(affinity(pid or os.getpid()) if affinity else range(os.cpu_count() or 1))
    except ProcessLookupError:
        return []


def readings(pid: int | None = None) -> list[int | None]:
    """On Linux: the process's memory, its cores' idle time, and how long a CPU limit has held it back."""
    rows = [line.split() for line in read_text("/proc/stat").splitlines() if line.startswith("cpu")]
    if not rows:
        return [None] * 3
    usable = {f"cpu{core}" for core in usable_cores(pid)}
    idle = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in usable) / os.sysconf("SC_CLK_TCK")
    groups = [*_own_groups(Path("/"), pid), Path("/sys/fs/cgroup/cpu")]
    held = re.findall(
        r"throttled_(usec|time) (\d+)", "".join(read_text(each / "cpu.stat") for each in groups)
    )
    throttled = max((int(number) * (1000 if unit == "usec" else 1) for unit, number in held), default=None)
    return [memory_held(pid), round(idle * 1e9), throttled]


def speed_probe() -> int:
    """Time a fixed loop on one thread, and return the best of several runs."""
    times = []
    for _ in range(9):
        began = time.perf_counter_ns()
        total = 0
        for number in range(20_000):
            total += number * number % 7
        times.append(time.perf_counter_ns() - began)
    return min(times)


def cpu_quota(root: Path = Path("/"), pid: int | None = None) -> float | None:
    """Return how many cores a container or a scheduler allows: the lowest quota among our cgroups."""
    groups = root / "sys/fs/cgroup"
    limits = [
        (
            read_text(groups / "cpu/cpu.cfs_quota_us") + " " + read_text(groups / "cpu/cpu.cfs_period_us")
        ).split()
    ]
    limits += [read_text(group / "cpu.max").split() for group in _own_groups(root, pid)]
    cores = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return round(min(cores), 2) if cores else None


def memory_held(pid: int | None = None) -> int:
    with open(f"/proc/{pid or 'self'}/statm", "rb") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def memory() -> tuple[int, int] | None:
    """Bytes that this process holds, and bytes that it could still get. Known on Linux only."""
    available = re.search(r"MemAvailable:\s*(\d+)", read_text("/proc/meminfo"))
    if available is None:
        return None
    held = memory_held()
    files = [str(group / "memory.max") for group in _own_groups(Path("/"))]
    limits = map(str.strip, map(read_text, [*files, "/sys/fs/cgroup/memory/memory.limit_in_bytes"]))
    return held, min([int(available[1]) * 1024, *(int(limit) - held for limit in limits if limit.isdigit())])


def _own_groups(root: Path, pid: int | None = None) -> list[Path]:
    lines = read_text(root / f"proc/{pid or 'self'}/cgroup").splitlines()
    own = [line[4:] for line in lines if line.startswith("0::/")]
    group = Path(own[0] if own else "")
    return [root / "sys/fs/cgroup" / folder for folder in (group, *group.parents)]


def _cpu_name() -> str:
    if sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    for line in read_text(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def read_text(path: Path | str) -> str:
    """Return a file's text, or "" if this system has no such file."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
