"""How much work a matrix product or a convolution does, by its inputs' shapes, and how fast it ran."""

import json
import math
from typing import Any

from whyidle.analyze.kernels.peaks import Peak
from whyidle.analyze.results import Arithmetic
from whyidle.analyze.storage.database import Database

PRECISIONS = {"double": "float64", "float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
# Each matrix product has its first matrix at this position among its inputs, and its second matrix next.
FIRST_MATRIX = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1, "aten::baddbmm": 1}
OPS = [*FIRST_MATRIX, "aten::convolution", "aten::convolution_backward"]


def measure(db: Database, peak: Peak | None) -> list[Arithmetic]:
    """Return a row for each op and shape, with the longest GPU time first."""
    rows = []
    for op, shapes, types, scalars, is_tf32, calls, ns in db.ask("kernels/inputs.timed", ops=OPS).fetchall():
        try:
            dims, values = json.loads(shapes), json.loads(scalars or "[]")
            rate = flops(op, dims, values) * calls / ns / 1000
            precision = "tf32" if is_tf32 else PRECISIONS.get(json.loads(types or "[null]")[0], "unknown")
            first = FIRST_MATRIX.get(op, int(op.endswith("backward")))
            shown = " by ".join("x".join(map(str, shape)) for shape in dims[first : first + 2])
        except (ValueError, TypeError, LookupError, ArithmeticError):
            continue  # before torch 2.1, a convolution's stride and padding are not recorded
        rows.append(Arithmetic(op, shown, precision, calls, ns, rate, peak.of(precision) if peak else None))
    return rows


def flops(op: str, shapes: list[Any], scalars: list[str]) -> float:
    """A multiplication and an addition count as two operations."""
    if op in FIRST_MATRIX:
        left, right = shapes[FIRST_MATRIX[op] :][:2]
        return 2 * _size(left) * float(right[-1])
    if op == "aten::convolution_backward":
        output, data, weight = shapes[:3]
        gradients = scalars[10].split(",")[:2]  # whether that of the input, and of the weight, is wanted
        one = _convolution(data if scalars[7] == "True" else output, weight)
        return one * sum("True" in wanted for wanted in gradients)
    data, weight = shapes[:2]
    if scalars[6] == "True":  # transposed: each input element meets the whole filter
        return _convolution(data, weight)
    # A single number stands for every dimension.
    stride, padding, dilation = (json.loads(text) * len(data) for text in scalars[3:6])
    sides = [
        (side + 2 * padding[i] - dilation[i] * (width - 1) - 1) // stride[i] + 1
        for i, (side, width) in enumerate(zip(data[2:], weight[2:], strict=True))
    ]
    return _convolution([data[0], weight[0], *sides], weight)


def _convolution(output: list[int], weight: list[int]) -> float:
    return 2 * _size(output) * _size(weight[1:])


def _size(shape: list[int]) -> float:
    return math.prod(map(float, shape))
