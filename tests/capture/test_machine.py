"""The description of the machine, and `whyidle doctor`."""

import json
import os
import platform
import shutil
import subprocess
import sys

import pytest

from tests import parts
from tests.capture.runs import TRAIN, description, run, script
from whyidle.capture.doctor import checks
from whyidle.capture.folder import cuda, machine, smi

# Stands in for nvidia-smi, which needs a GPU. Like the real one, it fails on a field that it does not know.
# Process 4141 is one of the Windows desktop's.
SMI = """#!/bin/sh
case $1 in
  *throttle*) exit 2 ;;
  -q) printf 'Process ID  : %s\\n  Type  : %s\\n' 4141 C+G 4242 C ;;
  --query-compute-apps=*) echo "4141, [N/A], GPU-bb"; echo "4242, [N/A], GPU-bb"; echo "4343, 70000, GPU-aa"
                          echo "$OWN_PID, 500, GPU-bb" ;;
  *=index,uuid,driver_version,name) echo "0, GPU-aa, 550.1, ${FIRST_GPU:-Simulated, Mk 2}"
                                    echo "1, GPU-bb, 550.1, Simulated, Mk 2" ;;
  *=index,clocks_event_reasons.active) echo "0, 0x0000000000000001" ;;
  *) echo "GPU-aa, 0, 100, 70000, 80000, 2100, 2100, 0x0000000000000000, Simulated, Mk 2"
     echo "GPU-bb, 1, 9, 1000, 24000, [N/A], 2100, 0x0000000000000025, Simulated, Mk 2" ;;
esac
"""


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    script(tmp_path, SMI, "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OWN_PID", str(os.getpid()))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cuda, "gpus_in_use", list)


@pytest.mark.slow
@pytest.mark.thorough
def test_what_nvidia_smi_shows_of_the_programs_gpu_is_stored(tmp_path, two_gpus):
    folder, program = tmp_path / "capture", [sys.executable, TRAIN, "--until", tmp_path / "never"]
    run(folder, "--steps", 100, "--stop", "--watch", 0, "--", *program, env={"CUDA_VISIBLE_DEVICES": "1"})
    found = description(folder)
    assert [found["machine"][key] for key in ("gpu", "gpu_count", "driver")] == [
        "Simulated, Mk 2",
        1,
        "550.1",
    ]
    assert found["other_gpu_processes"][0] == {"pid": 4242, "memory_mib": None}
    assert found["gpu_samples"][0] == {
        "index": 1,
        "name": "Simulated, Mk 2",
        "utilization_percent": 9,
        "memory_used_mib": 1000,
        "memory_total_mib": 24000,
        "clock_mhz": None,
        "max_clock_mhz": 2100,
        "throttled_by": ["power cap", "heat"],
    }


@pytest.mark.parametrize(
    ("env", "in_use", "indices", "others"),
    [
        ({}, [], [0, 1], [4242, 4343]),
        ({}, ["GPU-bb"], [1], [4242]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, ["GPU-bb"], [1], [4242]),  # the program set its own
        ({"CUDA_VISIBLE_DEVICES": "GPU-b"}, [], [1], [4242]),
        ({"CUDA_VISIBLE_DEVICES": ""}, [], [], []),
        ({"CUDA_VISIBLE_DEVICES": "1", "FIRST_GPU": "Slower"}, [], [], []),
        (
            {"CUDA_VISIBLE_DEVICES": "1", "FIRST_GPU": "Slower", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            [],
            [1],
            [4242],
        ),
    ],
)
def test_only_the_programs_gpus_count_and_it_is_no_stranger_there(
    two_gpus, monkeypatch, env, in_use, indices, others
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    gpus = smi.Gpus()
    gpus.sample()
    assert [sample["index"] for sample in gpus.samples(in_use)] == indices
    assert [process["pid"] for process in gpus.others(in_use)] == others


def test_in_a_container_one_of_the_processes_on_our_gpu_is_this_one(two_gpus, monkeypatch):
    monkeypatch.setenv("OWN_PID", "4444")
    monkeypatch.setattr(cuda, "gpus_in_use", lambda: ["GPU-bb"])
    assert smi.Gpus().others(["GPU-bb"]) == [{"pid": None, "memory_mib": None}]


DRIVER = """
#include <cstring>
extern "C" {
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned*, int* active) { *active = device == 1; return 0; }
int cuDeviceGetUuid(char* uuid, int device) { std::memset(uuid, 0xa0 + device, 16); uuid[0] = 0; return 0; }
}
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in driver is a Linux library")
def test_the_driver_is_asked_only_if_the_program_has_loaded_it(tmp_path):
    compiler, library = parts.need(shutil.which("g++"), "g++"), tmp_path / "libcuda.so.1"
    source = script(tmp_path, DRIVER, "driver.cpp")
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source], check=True
    )
    code = (
        "import ctypes, sys; from whyidle.capture.folder.cuda import gpus_in_use\n"
        "print(gpus_in_use()); ctypes.CDLL(sys.argv[1]); print(gpus_in_use())"
    )
    said = subprocess.check_output([sys.executable, "-c", code, library], text=True)
    assert said == "[]\n['GPU-00a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1']\n"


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
@pytest.mark.thorough
def test_doctor_asks_the_programs_interpreter():
    done = parts.whyidle("doctor", "--python", parts.python_with("oldtorch"), "--nsys", parts.nsys())
    lines = {line.split()[1]: line for line in done.stdout.splitlines() if not line.startswith(" ")}
    assert done.returncode == 0
    assert "3.9" in lines["Python"]
    assert lines["torch"].startswith("limited") and "1.13.1 has no CUDA" in lines["torch"]
    assert lines["nsys"].startswith("ok") and "recorded a trial" in lines["nsys"]
    assert "pip install nvtx" in done.stdout
    assert parts.whyidle("doctor", "--python", "no-such-python").returncode == 2


@pytest.mark.slow
@pytest.mark.thorough
def test_doctor_as_json_lists_each_framework():
    done = parts.whyidle("doctor", "--json", "--python", sys.executable, "--nsys", "no-such-nsys")
    found = {check["subject"]: check for check in json.loads(done.stdout)["checks"]}
    assert {"GPU", "Python", "JAX", "torch", "TensorFlow", "ssh"} <= set(found)
    assert found["JAX"]["state"] in ("ok", "limited")
    assert (found["nsys"]["state"], set(found["nsys"])) == (
        "missing",
        {"state", "subject", "found", "remedy"},
    )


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
        "torch", {"version": "2.10.0", "cuda": "12.8", "gpu": True, "cupti": True} | change
    )
    assert check.state == state
    assert said in check.found + check.remedy


def test_doctor_on_wsl2_without_nsys(monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.153.1-microsoft-standard-WSL2")
    found = {check.subject: check for check in checks.check_all("no-such-python", "no-such-nsys")}
    assert "CuptiUseRawGpuTimestamps" in found["WSL2"].remedy
    assert "developer.nvidia.com" in found["nsys"].remedy
    assert found["Python"].state == "missing"
