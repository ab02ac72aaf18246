"""How much work a matrix product, a convolution or attention does, by its inputs' shapes."""

import json
import math
from typing import Any

# Each matrix product has its first matrix at this position among its inputs, and its second matrix next.
FIRST_MATRIX = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1, "aten::baddbmm": 1}
# Each form of fused attention has `is_causal` at this position.
IS_CAUSAL = {
    "aten::_scaled_dot_product_flash_attention": 4,
    "aten::_scaled_dot_product_flash_attention_backward": 11,
    "aten::_scaled_dot_product_efficient_attention": 6,
    "aten::_scaled_dot_product_efficient_attention_backward": 11,
    "aten::_scaled_dot_product_cudnn_attention": 6,
    "aten::_scaled_dot_product_cudnn_attention_backward": 14,
}
OPS = [*FIRST_MATRIX, *IS_CAUSAL, "aten::convolution", "aten::convolution_backward"]


def operands(op: str, shapes: list[Any]) -> list[Any]:
    """The shapes from the first factor on. A backward op has a gradient before it."""
    return shapes[FIRST_MATRIX.get(op, int(op.endswith("backward"))) :]


def flops(op: str, shapes: list[Any], scalars: list[str]) -> float:
    """A multiplication and an addition count as two operations."""
    first, second, *rest = operands(op, shapes)
    if op in FIRST_MATRIX:
        return 2 * _size(first) * float(second[-1])
    if op in IS_CAUSAL:
        return _attention(first, rest[0], op.endswith("backward"), scalars[IS_CAUSAL[op]] == "True")
    data, weight = first, second
    if op == "aten::convolution_backward":
        gradients = scalars[10].split(",")[:2]  # whether that of the input, and of the weight, is wanted
        one = _convolution(data if scalars[7] == "True" else shapes[0], weight)
        return one * sum("True" in wanted for wanted in gradients)
    if scalars[6] == "True":  # transposed: each input element meets the whole filter
        return _convolution(data, weight)
    # A single number stands for every dimension.
    stride, padding, dilation = (json.loads(text) * len(data) for text in scalars[3:6])
    sides = [
        (side + 2 * padding[i] - dilation[i] * (width - 1) - 1) // stride[i] + 1
        for i, (side, width) in enumerate(zip(data[2:], weight[2:], strict=True))
    ]
    return _convolution([data[0], weight[0], *sides], weight)


def _attention(query: list[int], value: list[int], is_backward: bool, is_causal: bool) -> float:
    """Forward, one product makes the scores and one weighs the values. Backward, there are three and two."""
    scores = _size(query[:-1]) * value[-2] / (2 if is_causal else 1)
    of_queries, of_values = (3, 2) if is_backward else (1, 1)
    return 2 * scores * (of_queries * query[-1] + of_values * value[-1])


def _convolution(output: list[int], weight: list[int]) -> float:
    return 2 * _size(output) * _size(weight[1:])


def _size(shape: list[int]) -> float:
    return math.prod(map(float, shape))
