"""Asks the CUDA driver which GPUs this process uses. It works for any framework, and sets nothing up."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any


def gpus_in_use() -> list[str]:
    """Their UUIDs, as nvidia-smi writes them."""
    driver = _loaded_driver()
    count = ctypes.c_int()
    # The call fails if the program has not started CUDA.
    if not hasattr(driver, "cuDeviceGetUuid") or driver.cuDeviceGetCount(ctypes.pointer(count)) != 0:
        return []
    found = []
    for ordinal in range(count.value):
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
