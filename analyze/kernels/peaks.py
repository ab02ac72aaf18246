"""A GPU's peak by its maker's datasheet: TFLOP/s for dense matrices, at the boost clock."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Peak:
    float32: float
    tf32: float | None
    half: float  # float16 or bfloat16, summed in float32

    def of(self, precision: str) -> float | None:
        return {"float32": self.float32, "tf32": self.tf32, "float16": self.half, "bfloat16": self.half}.get(
            precision
        )


# A pattern must match the end of the device's name, so that a laptop's GPU or a MIG slice gets no peak.
PEAKS = {
    r"(H100 80GB HBM3|H200)": Peak(67, 494.7, 989.4),
    r"H100 PCIe": Peak(51.2, 378, 756),
    r"A100[- ](SXM4-\d+GB|PCIE-\d+GB|80GB PCIe)": Peak(19.5, 156, 312),
    r"A10": Peak(31.2, 62.5, 125),
    r"L4": Peak(30.3, 60, 121),
    r"L40S": Peak(91.6, 183, 362),
    r"V100-(SXM2|DGXS)-\d+GB": Peak(15.7, None, 125),
    r"V100-PCIE-\d+GB": Peak(14, None, 112),
    r"T4": Peak(8.1, None, 65),
    r"RTX A6000": Peak(38.7, 77.4, 154.8),
    r"RTX 3080": Peak(29.8, 29.8, 59.5),
    r"RTX 3090": Peak(35.6, 35.6, 71),
    r"RTX 4090": Peak(82.6, 82.6, 165.2),
    r"MI300X": Peak(163.4, 653.7, 1307.4),
}


def find(device_name: str) -> Peak | None:
    return next((peak for name, peak in PEAKS.items() if re.search(rf"\b{name}$", device_name)), None)
