"""What a kernel that Inductor wrote reads and writes, for `ops=True`.

Sizes may be known only at run time, so the description is written into the generated code as an expression, and is
evaluated only by a capture that wants it:

    ("inductor::fused", [((s0, 128), "bfloat16"), ((128,), "bfloat16")], [((s0, 128), "bfloat16")])
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from graphlabel._core.warnings import warn_fault
from graphlabel._torch_private import inductor
from trace_tools.model.labelmap import Argument, OpCall
from trace_tools.model.op_info import dtype_name

#: The op of a kernel that computes several elementwise ops and reductions.
FUSED_OP = "inductor::fused"


def describe(scheduled: Sequence[Any]) -> str:
    """The expression that describes the kernel of these scheduler nodes.

    If describing fails, the expression is the error's text. That becomes a warning only in a capture that wants shapes.
    """
    try:
        return _describe(scheduled)
    except Exception as error:
        return repr(f"{type(error).__name__}: {error}")


def _describe(scheduled: Sequence[Any]) -> str:
    if (call := inductor.template_call(scheduled)) is not None:
        # A matrix product or a convolution that Inductor wrote itself. It is described as the library's would be.
        op, arguments = call
        return f"({op!r}, {_list(map(_argument, arguments))}, None)"
    if inductor.has_template(scheduled):  # Such as flex attention, whose work its buffers do not tell.
        return "None"
    reads, writes = inductor.touched_buffers(scheduled)
    if (product := inductor.product_as_reduction(scheduled, reads)) is not None:
        rows, inner, columns = map(inductor.size_expression, product[0])
        factors = [_tensor([rows, inner], product[1]), _tensor([inner, columns], product[1])]
        return f"('aten::mm', {_list(factors)}, None)"
    return f"({FUSED_OP!r}, {_list(map(_buffer, reads))}, {_list(map(_buffer, writes))})"


def _list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _argument(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return _tensor([inductor.size_expression(size) for size in value.shape], value.dtype)
    numbers = value if isinstance(value, (list, tuple)) else [value]
    is_plain = all(isinstance(number, (bool, int, float)) for number in numbers)
    return repr(str(list(value) if isinstance(value, tuple) else value)) if is_plain else "None"


def _buffer(buffer: inductor.TouchedBuffer) -> str:
    """A buffer of which only a part is touched, such as an embedding table, counts as a vector of that part."""
    sizes = [inductor.size_expression(size) for size in buffer.sizes]
    if buffer.elements is not None:
        sizes = [inductor.size_expression(buffer.elements)]
    return _tensor(sizes, buffer.dtype)


def _tensor(sizes: list[str], dtype: torch.dtype) -> str:
    return f"({_list(sizes)}, {dtype_name(dtype)!r})"


def op_call(evaluate: Callable[[], Any]) -> OpCall | None:
    try:
        description = evaluate()
    except NameError as error:  # A size that this part of the generated code has no variable for.
        description = str(error)
    if isinstance(description, str):
        warn_fault("a compiled kernel has no shapes", RuntimeError(description), "compiled_shapes")
    if not isinstance(description, tuple):
        return None
    op, inputs, outputs = description
    return OpCall(op, tuple(map(_evaluated, inputs)), None if outputs is None else tuple(map(_evaluated, outputs)))


def _evaluated(argument: tuple[list[int], str] | str | None) -> Argument:
    if isinstance(argument, tuple):
        return Argument(shape=tuple(map(int, argument[0])), dtype=argument[1])
    return Argument(value=argument)
