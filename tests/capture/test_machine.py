"""The description of the machine, and `whyidle doctor`."""

import os
import platform
import sys

import pytest

from tests import parts
from tests.capture.runs import TRAIN, description, run, script
from whyidle.capture.doctor import checks
from whyidle.capture.folder import machine
from whyidle.capture.frameworks.torch import TORCH

# Stands in for nvidia-smi, which needs a GPU. Like the real one, it fails on a field that it does not know.
SMI = """#!/bin/sh
case $1 in
  *throttle*) exit 2 ;;
  --query-compute-apps=*) echo "4242, [N/A]" ;;
  *=driver_version,name) echo "550.1, Simulated, Mk 2" ;;
  *=index,clocks_event_reasons.active) echo "0, 0x0000000000000001" ;;
  *) echo "0, 9, 1000, 24000, [N/A], 2100, 0x0000000000000025, Simulated, Mk 2" ;;
esac
"""


@pytest.mark.slow
def test_what_nvidia_smi_shows_is_stored(tmp_path):
    script(tmp_path, SMI, "nvidia-smi").chmod(0o755)
    folder, env = tmp_path / "capture", {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    run(folder, "--steps", 100, "--stop", "--", sys.executable, TRAIN, "--until", tmp_path / "never", env=env)
    found = description(folder)
    assert [found["machine"][key] for key in ("gpu", "gpu_count", "driver")] == [
        "Simulated, Mk 2",
        1,
        "550.1",
    ]
    assert found["other_gpu_processes"] == [{"pid": 4242, "memory_mib": None}]
    assert found["gpu_samples"][0] == {
        "index": 0,
        "name": "Simulated, Mk 2",
        "utilization_percent": 9,
        "memory_used_mib": 1000,
        "memory_total_mib": 24000,
        "clock_mhz": None,
        "max_clock_mhz": 2100,
        "throttled_by": ["power cap", "heat"],
    }


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"job/cpu.max": "150000 100000", "job/step/cpu.max": "400000 100000"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_cpu_quota(tmp_path, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "proc/self/cgroup": "0::/job/step"
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cpu_quota(tmp_path) == cores


@pytest.mark.slow
def test_doctor_asks_the_programs_interpreter():
    done = parts.whyidle("doctor", "--python", parts.python_with("oldtorch"), "--nsys", parts.nsys())
    lines = {line.split()[1]: line for line in done.stdout.splitlines() if not line.startswith(" ")}
    assert done.returncode == 0
    assert "3.9" in lines["Python"]
    assert lines["torch"].startswith("limited") and "1.13.1 has no CUDA" in lines["torch"]
    assert lines["nsys"].startswith("ok")
    assert "pip install nvtx" in done.stdout
    assert parts.whyidle("doctor", "--python", "no-such-python").returncode == 2


@pytest.mark.parametrize(
    ("change", "state", "said"),
    [
        ({}, "ok", "recorded kernels"),
        ({"cupti": False}, "limited", "--engine nsys"),
        ({"gpu": False}, "limited", "CUDA_VISIBLE_DEVICES"),
        ({"cuda": None}, "limited", "install a CUDA build"),
        ({"version": "1.8.1"}, "missing", "upgrade"),
        ({"error": "ImportError: libcudnn"}, "missing", "libcudnn"),
    ],
)
def test_doctor_has_a_remedy_for_each_torch(change, state, said):
    check = checks.check_framework(
        TORCH, {"version": "2.10.0", "cuda": "12.8", "gpu": True, "cupti": True} | change
    )
    assert check.state == state
    assert said in check.found + check.remedy


def test_doctor_on_wsl2_without_nsys(monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.153.1-microsoft-standard-WSL2")
    found = {check.subject: check for check in checks.check_all("no-such-python", "no-such-nsys")}
    assert "CuptiUseRawGpuTimestamps" in found["WSL2"].remedy
    assert "developer.nvidia.com" in found["nsys"].remedy
    assert found["Python"].state == "missing"
