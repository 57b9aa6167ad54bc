"""Labels that nobody wrote as such: `nn.Module: ` events or, where a trace has no ranges at all, its ops.

They count once labels are borrowed. If a replay has `Linear_0` from an eager run, an eager kernel beside it needs its
module too, or the two could not be compared.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from trace_tools.attribute.timeline.autograd import autograd_nodes
from trace_tools.attribute.timeline.nesting import holders, outermost, select
from trace_tools.model.op_info import is_bookkeeping
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.util.arrays import groups


class ImplicitLabels(enum.IntEnum):
    NONE = 0
    MODULES = 1
    #: Modules, or in a trace that has none, the outermost ops.
    OPS = 2


def stored_in(trace: Trace) -> ImplicitLabels:
    """Those that `annotate` used when it wrote this trace."""
    if trace.annotated is None or not trace.annotated.modules:
        return ImplicitLabels.NONE
    return ImplicitLabels.OPS if trace.annotated.ops_as_modules else ImplicitLabels.MODULES


def have_only_ops(traces: Sequence[Trace]) -> bool:
    named = any(len(_of_the_user(t, role)) for t in traces for role in (Role.RANGE, Role.LABEL, Role.MODULE))
    return not named and any(len(trace.cpu[Role.OP]) for trace in traces)


def with_ops_as_modules(trace: Trace) -> Trace:
    """The outermost ops of forward code stand in for the modules that a trace does not have."""
    if len(trace.cpu[Role.MODULE]):
        return trace
    ops = _of_the_user(trace, Role.OP)
    kept = np.zeros(len(ops), bool)
    for _, rows in groups(ops.thread):
        kept[outermost(ops, rows)] = True
    kept &= holders(autograd_nodes(trace), ops) < 0
    return dataclasses.replace(trace, cpu=trace.cpu | {Role.MODULE: select(ops, kept)})


def _of_the_user(trace: Trace, role: Role) -> CpuEvents:
    events = trace.cpu[role]
    torchs_own = [name for name in np.unique(events.name).tolist() if is_bookkeeping(trace.names[name])]
    return select(events, ~np.isin(events.name, torchs_own)) if torchs_own else events
