"""Convolutions. Each output element is a dot product with one filter, which covers groups too."""

from __future__ import annotations

import math

from trace_tools.analyse.roofline.formulas.tensors import (
    NotRecorded,
    Tensor,
    Work,
    flag,
    formula,
    numbers,
    optional_tensor,
    short_dtype,
    size,
    tensor,
    tensors_in,
)
from trace_tools.model.labelmap import OpCall

#: Until torch 1.11, each gradient had an op of its own.
ONE_GRADIENT = [
    f"aten::{maker}_convolution_backward_{of}" for maker in ("cudnn", "miopen") for of in ("input", "weight")
]


def _flops(slid_over: Tensor, weight: Tensor) -> int:
    """`slid_over` is the output, or the input of a transposed convolution."""
    return 2 * slid_over.elements * math.prod(weight.shape[1:])


def _per_axis(call: OpCall, position: int, axes: int) -> list[int]:
    given = numbers(call, position)
    return given * axes if len(given) == 1 else given


def _forward(call: OpCall, bias: Tensor | None, stride: int, padding: int, dilation: int) -> Work:
    """The last three are positions of arguments."""
    image, weight = tensor(call, 0), tensor(call, 1)
    if outputs := tensors_in(call.outputs or ()):
        out = outputs[0]
    else:
        axes = len(weight.shape) - 2
        settings = (_per_axis(call, position, axes) for position in (stride, padding, dilation))
        sides = zip(image.shape[-axes:], weight.shape[2:], *settings, strict=True)
        lengths = ((length + 2 * pad - gap * (taps - 1) - 1) // step + 1 for length, taps, step, pad, gap in sides)
        out = Tensor((*image.shape[: -axes - 1], weight.shape[0], *lengths), image.dtype)
    return Work(_flops(out, weight), size(image, weight, bias, out), short_dtype(image.dtype), f"{image} * {weight}")


def _transposed(call: OpCall) -> Work:
    image, weight = tensor(call, 0), tensor(call, 1)
    axes = len(weight.shape) - 2
    settings = (_per_axis(call, position, axes) for position in (3, 4, 5, 7))
    sides = zip(image.shape[-axes:], weight.shape[2:], *settings, strict=True)
    lengths = ((n - 1) * step - 2 * pad + gap * (taps - 1) + more + 1 for n, taps, step, pad, gap, more in sides)
    out = Tensor((*image.shape[: -axes - 1], weight.shape[1] * numbers(call, 8)[0], *lengths), image.dtype)
    read_and_written = size(image, weight, optional_tensor(call, 2), out)
    return Work(_flops(image, weight), read_and_written, short_dtype(image.dtype), f"{image} * {weight} transposed")


@formula("convolution _convolution convolution_overrideable")
def convolution(call: OpCall) -> Work:
    if flag(call, 6):
        return _transposed(call)
    return _forward(call, optional_tensor(call, 2), stride=3, padding=4, dilation=5)


@formula("cudnn_convolution")
def cudnn_convolution(call: OpCall) -> Work:
    return _forward(call, None, padding=2, stride=3, dilation=4)


@formula("miopen_convolution miopen_depthwise_convolution")
def miopen_convolution(call: OpCall) -> Work:
    return _forward(call, optional_tensor(call, 2), padding=3, stride=4, dilation=5)


@formula("convolution_backward")
def convolution_backward(call: OpCall) -> Work:
    """The gradient of the input and that of the weight each cost what the forward does, if they are asked for."""
    gradient, image, weight = tensor(call, 0), tensor(call, 1), tensor(call, 2)
    if len(mask := numbers(call, 10)) != 3:
        raise NotRecorded
    of_image, of_weight, of_bias = mask
    flops = (of_image + of_weight) * _flops(image if flag(call, 7) else gradient, weight)
    # Each gradient reads the other's tensor, and writes one as large as its own.
    moved = size(gradient, Tensor(gradient.shape[1:2], gradient.dtype) if of_bias else None)
    moved += (of_image + of_weight) * size(image, weight)
    return Work(flops, moved, short_dtype(image.dtype), f"{image} * {weight}")


@formula(" ".join(ONE_GRADIENT))
def one_gradient(call: OpCall) -> Work:
    """With the tensors of the call around it, which `older_traces` has put in the place of its own."""
    image, gradient, weight = tensor(call, 0), tensor(call, 1), tensor(call, 2)
    moved = size(gradient, image, weight)
    return Work(_flops(gradient, weight), moved, short_dtype(image.dtype), f"{image} * {weight}")
