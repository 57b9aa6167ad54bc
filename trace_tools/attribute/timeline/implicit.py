"""Labels that nobody wrote as such: `nn.Module: ` events or, for a lender that has no ranges at all, its ops.

Both sides of a comparison need the same ones, and so does an annotated copy, which is told by an empty graph.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from trace_tools.model.labelmap import Graph, Pin
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.util.arrays import groups

from .nesting import concatenate, holders

MODULES = Graph("modules", "", (), (), (), pinned=Pin("borrowed", ()))
OPS = Graph("ops", "", (), (), (), pinned=Pin("borrowed", ()))


def lend_only_ops(lenders: Sequence[Trace]) -> bool:
    named = any(len(lender.cpu[role]) for lender in lenders for role in (Role.RANGE, Role.LABEL, Role.MODULE))
    return not named and any(len(lender.cpu[Role.OP]) for lender in lenders)


def with_ops_as_modules(trace: Trace) -> Trace:
    """The outermost ops of forward code stand in for the modules that a trace, read with details, does not have."""
    if len(trace.cpu[Role.MODULE]):
        return trace
    ops = trace.cpu[Role.OP]
    nodes = concatenate([trace.cpu[Role.EVALUATE], trace.cpu[Role.BACKWARD]])
    kept = holders(nodes, ops) < 0
    for _, rows in groups(ops.thread):
        rows = rows[np.lexsort((-ops.duration[rows], ops.start[rows]))]
        reach = np.maximum.accumulate(ops.start[rows] + ops.duration[rows])
        kept[rows[1:]] &= reach[1:] > reach[:-1]
    outermost = CpuEvents(**{field.name: getattr(ops, field.name)[kept] for field in dataclasses.fields(ops)})
    return dataclasses.replace(trace, cpu=trace.cpu | {Role.MODULE: outermost})
