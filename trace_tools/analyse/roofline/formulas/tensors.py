"""What formulas are written with: an op's arguments as tensors and numbers, and the work that a call does."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from trace_tools.model.labelmap import Argument, OpCall

Shape = tuple[int, ...]

#: Bytes per element, and the short name. Every `float8_*` and `float4_*` goes by the start of its name.
_DTYPES = {
    "float64": (8, "fp64"),
    "float32": (4, "fp32"),
    "float16": (2, "fp16"),
    "bfloat16": (2, "bf16"),
    "float8": (1, "fp8"),
    "float4": (1, "fp4"),  # two values in each element
    "bool": (1, "bool"),
    **{f"{kind}{bits}": (bits // 8, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"complex{bits}": (bits // 8, f"complex{bits}") for bits in (32, 64, 128)},
}
#: A dtype that is an argument is recorded as its number in c10's `ScalarType`.
_SCALAR_TYPES = {"3": "int32", "5": "float16", "6": "float32", "7": "float64", "15": "bfloat16"}
_SCALAR_TYPES |= dict.fromkeys(("23", "24", "25", "26"), "float8")


class NotRecorded(Exception):
    """The call lacks something that its formula needs, so it has no figures. Nothing is guessed."""


class Tensor(NamedTuple):
    shape: Shape
    #: None in a trace that has only dimensions.
    dtype: str | None
    #: How many elements are in memory, if that is fewer than the shape says.
    stored: int | None = None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return (self.elements if self.stored is None else self.stored) * item_size(self.dtype)

    def __str__(self) -> str:
        return "×".join(map(str, self.shape)) or "scalar"


class Work(NamedTuple):
    flops: int
    bytes: int
    #: What the arithmetic is done in, as in `bf16`. It picks the peak.
    precision: str = ""
    #: The shapes as people write them, where a list of the tensors would not do.
    shapes: str = ""


Formula = Callable[[OpCall], Work]
FORMULAS: dict[str, Formula] = {}


def formula(ops: str) -> Callable[[Formula], Formula]:
    """Registers a formula for some ops, with spaces between them. A name without a namespace is ATen's."""

    def register(function: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys((op if "::" in op else f"aten::{op}" for op in ops.split()), function))
        return function

    return register


def item_size(dtype: str | None) -> int:
    """0 for a dtype that is not known."""
    return _DTYPES.get((dtype or "").partition("_")[0], (0, ""))[0]


def short_dtype(dtype: str | None) -> str:
    return _DTYPES.get((dtype or "").partition("_")[0], (0, ""))[1]


def size(*tensors: Tensor | None) -> int:
    return sum(tensor.bytes for tensor in tensors if tensor)


def tensor(call: OpCall, position: int, dimensions: int | None = None) -> Tensor:
    found = optional_tensor(call, position)
    if found is None or dimensions not in (None, len(found.shape)):
        raise NotRecorded
    return found


def optional_tensor(call: OpCall, position: int) -> Tensor | None:
    return _as_tensor(call.inputs[position]) if position < len(call.inputs) else None


def tensors_in(arguments: Iterable[Argument]) -> list[Tensor]:
    """Those in lists too."""
    found = (_as_tensor(member) for argument in arguments for member in argument.tensors or (argument,))
    return [each for each in found if each]


def _as_tensor(argument: Argument) -> Tensor | None:
    shape, dtype = argument.shape, argument.dtype
    # Python's numbers arrive as tensors without dimensions, and so does everything else in the oldest traces.
    if shape is None or min(shape, default=0) < 0 or (not shape and (dtype == "float64" or not item_size(dtype))):
        return None
    if argument.strides and 0 in argument.strides and len(argument.strides) == len(shape):
        return Tensor(shape, dtype, math.prod(n for n, stride in zip(shape, argument.strides, strict=True) if stride))
    return Tensor(shape, dtype)


def optional_numbers(call: OpCall, position: int) -> list[int] | None:
    """An argument that is an integer, a bool or a list of them, as a list."""
    text = call.inputs[position].value if position < len(call.inputs) else None
    if text is None:
        return None
    return [int(word) for word in re.findall(r"-?\d{1,18}", text.replace("True", "1").replace("False", "0"))]


def numbers(call: OpCall, position: int) -> list[int]:
    if not (found := optional_numbers(call, position)):
        raise NotRecorded
    return found


def flag(call: OpCall, position: int) -> bool:
    return bool(numbers(call, position)[0])


def dtype_argument(call: OpCall, position: int) -> str | None:
    text = call.inputs[position].value if position < len(call.inputs) else None
    return text if item_size(text) else _SCALAR_TYPES.get(text or "")
