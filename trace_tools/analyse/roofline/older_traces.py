"""Completes a convolution's call from the calls around it, where the trace has no `Concrete Inputs`.

Without its stride and padding, the size of a convolution's output is unknown. But its backward is handed a gradient
of that size:

    cudnn_convolution                    image, weight              output: the gradient's shape, below
    cudnn_convolution_backward           image, gradient, weight    has all shapes, but not what it is asked for
      cudnn_convolution_backward_input   gradient, weight           these two show that, and take its shapes
      cudnn_convolution_backward_weight  gradient, image

Newer versions have only `convolution_backward`, which gives the forward's output but not its own work.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict

import numpy as np
from msgspec.structs import replace

from trace_tools.analyse.roofline.formulas.convolutions import ONE_GRADIENT
from trace_tools.attribute.op_calls import CallTree
from trace_tools.model.labelmap import Argument, OpCall

_FORWARD = ("aten::cudnn_convolution", "aten::miopen_convolution")
#: The positions of the image and of the gradient. The weight is third.
_BACKWARD = {
    "aten::cudnn_convolution_backward": (0, 1),
    "aten::miopen_convolution_backward": (0, 1),
    "aten::convolution_backward": (1, 0),
}


def completed(tree: CallTree[OpCall]) -> CallTree[OpCall]:
    if not any(call.op in _BACKWARD and _lacks_values(call) for call in tree.descriptions):
        return tree
    descriptions, description = _with_outputs(tree), tree.description.copy()
    is_part = np.array([call.op in ONE_GRADIENT for call in descriptions])[description] & (tree.parent >= 0)
    numbers: dict[tuple[str, int], int] = {}
    for row in np.flatnonzero(is_part).tolist():
        op, around = key = descriptions[description[row]].op, int(tree.description[tree.parent[row]])
        if op.startswith(descriptions[around].op + "_"):
            if key not in numbers:
                numbers[key] = len(descriptions)
                descriptions.append(OpCall(op, descriptions[around].inputs[:3]))
            description[row] = numbers[key]
    return dataclasses.replace(tree, description=description, descriptions=tuple(descriptions))


def _lacks_values(call: OpCall) -> bool:
    return len(call.inputs) > 2 and all(argument.value is None for argument in call.inputs)


def _with_outputs(tree: CallTree[OpCall]) -> list[OpCall]:
    """Only where every forward call with these shapes has a backward call, and all of those agree."""
    counts = np.bincount(tree.description, minlength=len(tree.descriptions)).tolist()
    forwards: Counter[object] = Counter()
    gradients: dict[object, Counter[tuple[int, ...] | None]] = defaultdict(Counter)
    for call, count in zip(tree.descriptions, counts, strict=True):
        if call.op in _FORWARD and _lacks_values(call):
            forwards[call.inputs[0].shape, call.inputs[1].shape] += count
        elif call.op in _BACKWARD and _lacks_values(call):
            image, gradient = (call.inputs[position].shape for position in _BACKWARD[call.op])
            gradients[image, call.inputs[2].shape][gradient] += count

    def with_output(call: OpCall) -> OpCall:
        if call.op in _FORWARD and _lacks_values(call):
            key = call.inputs[0].shape, call.inputs[1].shape
            if list(gradients[key].values()) == [forwards[key]]:
                return replace(call, outputs=(Argument(next(iter(gradients[key])), dtype=call.inputs[0].dtype),))
        return call

    return list(map(with_output, tree.descriptions))
