"""The FLOPs and bytes of an op call, from its arguments. To add an op, write one function under `@formula`.

Bytes are each input read once and each output written once: what a perfect kernel would move, not what was measured.
"""

from __future__ import annotations

import re

from trace_tools.analyse.roofline.formulas import attention, convolutions, memory_bound, products
from trace_tools.analyse.roofline.formulas.tensors import FORMULAS, NotRecorded, Work, short_dtype, tensors_in
from trace_tools.model.labelmap import OpCall

# Importing a file of formulas registers them.
__all__ = ["MOST", "Work", "attention", "convolutions", "describe", "memory_bound", "products", "work_of"]

#: Larger figures are not of a real call, and would overflow when added up.
MOST = 1 << 56
#: A description shows this many of a call's tensors.
_LISTED = 4

#: Inductor's kernels, by their names. One that looks something up is handed the whole table, so it has no formula.
_COMPILED = {
    re.compile(r"triton_(?:poi|red|per)_(?!.*(?:embedding|index|gather|scatter))"): memory_bound.each_tensor_once,
    re.compile(r"triton_tem_.*flex_attention"): attention.flex_attention,
}


def work_of(call: OpCall) -> Work | None:
    """None for an op with no formula, and for a call that lacks what its formula needs."""
    compiled = (function for name, function in _COMPILED.items() if name.match(call.op))
    function = next(compiled, FORMULAS.get(call.op.partition(".")[0]))
    try:
        work = function(call) if function else None
    except (NotRecorded, ValueError, ZeroDivisionError, IndexError):  # the last three: arguments that do not fit
        return None
    is_sound = work and (work.flops or work.bytes) and 0 <= work.flops < MOST and 0 <= work.bytes < MOST
    return work if is_sound else None


def describe(call: OpCall, work: Work | None) -> str:
    """As in `mm 32×4096 @ 4096×24576 bf16`."""
    tensors = tensors_in(call.inputs)
    listed = ", ".join(map(str, tensors[:_LISTED])) + (", …" if len(tensors) > _LISTED else "")
    dtypes = "/".join(dict.fromkeys(filter(None, (short_dtype(each.dtype) for each in tensors[:_LISTED]))))
    shapes, dtypes = (work.shapes, work.precision) if work and work.shapes else (listed, dtypes)
    return " ".join(filter(None, (call.op.removeprefix("aten::"), shapes, dtypes)))
