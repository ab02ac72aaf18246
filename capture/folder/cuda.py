"""Asks the CUDA driver what this process has done with the GPUs, in any framework. It sets nothing up."""

from __future__ import annotations

import ctypes
import functools
import os
import shutil
import sys
from typing import Any

# NVIDIA's driver creates one of these files: on Linux, on a Jetson, and under WSL2.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/usr/lib/wsl/lib/libcuda.so.1")


def _are_hidden_now() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


_HIDDEN_FROM_THE_START = _are_hidden_now()


def gpus_are_hidden() -> bool:
    """Whether the user hid the GPUs. A program that hides them itself may show them again after it forks."""
    return _HIDDEN_FROM_THE_START and _are_hidden_now()


@functools.lru_cache(maxsize=None)
def machine_has_driver() -> bool:
    return shutil.which("nvidia-smi") is not None or any(map(os.path.exists, _DRIVER_FILES))


def driver_is_started() -> bool:
    """Once the driver is started, it has read CUDA_VISIBLE_DEVICES, and a forked child cannot use a GPU."""
    return _count_gpus(_loaded_driver()) > 0


def _count_gpus(driver: Any) -> int:
    """The call fails if the program has not started the driver."""
    count = ctypes.c_int()
    if not hasattr(driver, "cuDeviceGetUuid") or driver.cuDeviceGetCount(ctypes.pointer(count)) != 0:
        return 0
    return count.value


def gpus_in_use() -> list[str]:
    """Return the UUIDs of the GPUs on which this process has a context, as nvidia-smi writes them."""
    driver = _loaded_driver()
    found = []
    for ordinal in range(_count_gpus(driver)):
        device, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        name = ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.pointer(device), ordinal)
        driver.cuDevicePrimaryCtxGetState(device, ctypes.pointer(flags), ctypes.pointer(active))
        if active.value and driver.cuDeviceGetUuid(name, device) == 0:
            digits = name.raw.hex()
            found.append(f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}")
    return found


def _loaded_driver() -> Any:
    try:
        if sys.platform == "win32":
            return ctypes.WinDLL("nvcuda.dll")
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None
