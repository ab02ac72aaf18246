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
    r"B200": (B200 := Peak(75, 1100, 2250)),
    r"(H100 80GB HBM3|H200|H800|GH200( \d+GB?)?( HBM3e?)?)": (H100 := Peak(67, 494.7, 989.4)),
    r"H[12]00 NVL": Peak(60, 417.5, 835.5),
    r"H[18]00 PCIe": Peak(51.2, 378, 756),
    r"H20(-3e)?": Peak(44, 74, 148),
    r"A[18]00[- ](SXM4?-\d+GB|PCIE-\d+GB|80GB PCIe|PG5\d\d-\d+)": (A100 := Peak(19.5, 156, 312)),
    r"A10": Peak(31.2, 62.5, 125),
    r"A10G": Peak(35, 35, 70),
    r"A40": Peak(37.4, 74.8, 149.7),
    r"L4": Peak(30.3, 60, 121),
    r"L40": Peak(90.5, 90.5, 181),
    r"L40S": Peak(91.6, 183, 362),
    r"V100-(SXM2|DGXS)-\d+GB": Peak(15.7, None, 125),
    r"V100-PCIE-\d+GB": Peak(14, None, 112),
    r"T4": Peak(8.1, None, 65),
    r"RTX A6000": (WORKSTATION := Peak(38.7, 77.4, 154.8)),
    r"RTX 6000 Ada( Generation)?": Peak(91.1, 182.1, 364.2),
    r"RTX 3080": Peak(29.8, 29.8, 59.5),
    r"RTX 3090": (GEFORCE := Peak(35.6, 35.6, 71)),
    r"RTX 4090": Peak(82.6, 82.6, 165.2),
    r"RTX 5070": Peak(30.9, 30.9, 61.7),
    r"RTX 5070 Ti": Peak(43.9, 43.9, 87.9),
    r"RTX 5080": Peak(56.3, 56.3, 112.6),
    r"RTX 5090": Peak(104.8, 104.8, 209.5),
    # A program sees each of this card's two chips as one GPU.
    r"MI250X( ?/ ?MI250)?": Peak(47.9, None, 191.5),
    r"MI3(00|25)X( VF| HF| OAM)?": (MI300X := Peak(163.4, 653.7, 1307.4)),
}


def find(device_name: str) -> Peak | None:
    name = device_name.strip()
    return next((peak for pattern, peak in PEAKS.items() if re.search(rf"(?i)\b{pattern}$", name)), None)


def most_above(device_name: str) -> float:
    """How many times its listed peak a GPU may reach. A GeForce runs above its listed clock."""
    return 1.15 if "GeForce" in device_name else 1


def lacks_bfloat16(device_name: str, major: int) -> bool:
    """Before Ampere, NVIDIA's tensor cores take float16 only."""
    if not major:
        return bool(re.search(r"\b(T4|V100|RTX 20\d\d)\b", device_name))
    return major < 8 and bool(re.search(r"NVIDIA|Tesla|Quadro|RTX", device_name))


def highest(precision: str) -> float:
    """No listed GPU is quicker than this."""
    return max(peak.of(precision) or 0 for peak in PEAKS.values()) or B200.half


def of_architecture(device_name: str, major: int, minor: int) -> Peak | None:
    """A listed GPU whose peaks stand to each other as this one's do. None if it has no TF32."""
    if re.search(r"AMD|Radeon|Instinct", device_name):
        return MI300X if major == 9 and minor >= 4 else None
    if major < 8 or not re.search(r"NVIDIA|Tesla|Quadro|RTX", device_name):
        return None
    if (major, minor) == (8, 0):
        return A100
    # The other chips serve both lines of cards, and in a GeForce their tensor cores run at half the rate.
    return {9: H100, 10: B200}.get(major, GEFORCE if "GeForce" in device_name else WORKSTATION)
