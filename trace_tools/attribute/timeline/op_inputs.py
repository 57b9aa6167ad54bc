"""The inputs that `record_shapes=True` notes for an op: four JSON lists, each with an item per argument.

    Input Dims       [[8, 4],          [[2], [3]],   []      ]
    Input type       ["c10::BFloat16", "TensorList", "Scalar"]
    Input Strides    [[4, 1],          [[1], [1]],   []      ]
    Concrete Inputs  ["",              "",           "0.5"   ]

Older profilers write only the first two, and Nsight Systems only the first.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

from trace_tools.model.labelmap import Argument
from trace_tools.model.op_info import dtype_name

Shape = tuple[int, ...]

_NOT_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")


class TensorInputs(NamedTuple):
    """Of the arguments of an op that are tensors."""

    shapes: tuple[Shape, ...]
    #: None where only shapes were recorded.
    dtypes: tuple[str, ...] | None


def arguments(dims: bytes, types: bytes, strides: bytes, values: bytes) -> tuple[Argument, ...]:
    """Every argument, by position. Empty if shapes were not recorded."""
    shapes = _items(dims) or []
    others = (_items(text, len(shapes)) or [None] * len(shapes) for text in (types, strides, values))
    return tuple(map(_argument, shapes, *others))


def tensor_inputs(dims: bytes, types: bytes) -> TensorInputs | None:
    """None if shapes were not recorded."""
    if (shapes := _items(dims)) is None:
        return None
    dtypes = _items(types, len(shapes))
    tensors = [
        (shape, dtype_name(dtype))
        for item, dtype in zip(shapes, dtypes or [None] * len(shapes), strict=True)
        if (shape := _shape(item)) is not None and dtype not in _NOT_TENSORS
    ]
    return TensorInputs(
        tuple(shape for shape, _ in tensors), None if dtypes is None else tuple(dtype for _, dtype in tensors)
    )


def _argument(dims: object, type_name: object, strides: object, value: object) -> Argument:
    if isinstance(dims, list) and dims and all(isinstance(item, list) for item in dims):
        each = strides if isinstance(strides, list) and len(strides) == len(dims) else [None] * len(dims)
        return Argument(tensors=tuple(map(_tensor, dims, each)))
    # With no type to go by, `[]` may as well be a number or None as a tensor with no dimensions.
    is_tensor = type_name not in _NOT_TENSORS if isinstance(type_name, str) else bool(dims)
    if is_tensor:
        return _tensor(dims, strides, dtype_name(type_name) if isinstance(type_name, str) else None)
    return Argument(value=value if isinstance(value, str) and value else None)


def _tensor(dims: object, strides: object, dtype: str | None = None) -> Argument:
    shape, steps = _shape(dims), _shape(strides)
    return Argument(shape, steps if shape and steps and len(steps) == len(shape) else None, dtype)


def _shape(item: object) -> Shape | None:
    return tuple(item) if isinstance(item, list) and all(type(size) is int for size in item) else None


def _items(text: bytes, length: int | None = None) -> list[Any] | None:
    """None unless `text` is a JSON list, of that length if one is given."""
    try:
        items = msgspec.json.decode(text, type=list[Any])
    except (ValueError, RecursionError):
        return None
    return items if length in (None, len(items)) else None
