"""How much a collective moves, and the share of that which crosses the slowest link, as nccl-tests counts it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.events import event_table
from trace_tools.analyse.roofline.formulas import MOST
from trace_tools.analyse.roofline.formulas.tensors import item_size, short_dtype, tensors_in
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.op_calls import CallTree
from trace_tools.attribute.timeline.nesting import innermost, select
from trace_tools.attribute.timeline.ops import arguments
from trace_tools.model.labelmap import Argument, OpCall
from trace_tools.model.trace import Collective, CpuEvents, Role
from trace_tools.util.arrays import Bools, Ints, ints, take
from trace_tools.util.words import counted

#: c10d's range around a collective has its input. That is the whole array, unless it is to be gathered.
_RANGE_WITH_THE_ARRAY = re.compile(r"[nx]ccl:(?!.*gather)")

#: c10's names for dtypes, where they are not torch's own in another case.
_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}


class Exchange(NamedTuple):
    #: Of the whole array: what an all-gather ends with, and what a reduce-scatter starts from.
    bytes: int
    #: Divided by the time, this is the bus bandwidth. 0 where the kind or the group is not known.
    bus_bytes: int
    description: str


def exchange_of(collective: Collective) -> Exchange:
    dtype = _DTYPES.get(collective.dtype, collective.dtype.lower())
    elements, ranks = max(collective.elements_in, collective.elements_out, 0), collective.group_size
    size = min(elements * item_size(dtype), MOST)
    kind = re.sub(r"[\W_]", "", collective.name.lower())
    if ranks < 2:
        bus = 0
    elif "allreduce" in kind:
        bus = size * 2 * (ranks - 1) // ranks
    elif re.search("gather|scatter|alltoall", kind):
        bus = size * (ranks - 1) // ranks
    else:
        bus = size if re.search("broadcast|reduce|send|recv", kind) else 0
    words = (collective.name, str(elements), short_dtype(dtype), f"over {counted(ranks, 'rank')}" if ranks > 0 else "")
    return Exchange(size, bus, " ".join(filter(None, words)))


def exchanged(labelled: LabelledTrace, tree: CallTree[OpCall], communicates: Bools) -> tuple[Ints, Ints]:
    """For each GPU event, the bytes and the bus bytes of its collective.

    Recent PyTorch notes them on the kernel, and a capture on the node. Without such notes, only the size is known:
    from the range that c10d opens around the launch, or else from the op, as for an engine's own all-reduce.
    """
    collectives = event_table(labelled).collective
    exchanges = [exchange_of(collective) if collective else Exchange(0, 0, "") for collective in collectives.values]
    noted = np.where(communicates & ~collectives.equals(None), collectives.codes, -1)
    size = take(ints(each.bytes for each in exchanges), noted, 0)
    unknown = np.flatnonzero(communicates & (noted < 0))
    for find in (partial(_by_range, labelled), partial(_by_op, tree)):
        call, sizes = find(unknown)
        found = take(sizes, call, 0) > 0
        # A call may run several kernels, and its first stands for it.
        calls, first = np.unique(call[found], return_index=True)
        size[unknown[found][first]] = sizes[calls]
        unknown = unknown[~found]
    return size, take(ints(each.bus_bytes for each in exchanges), noted, 0)


def _by_range(labelled: LabelledTrace, events: Ints) -> tuple[Ints, Ints]:
    """The range of each event or -1, and the size of each range."""
    trace = labelled.trace
    ranges, of_event = ranges_around(labelled, events, _RANGE_WITH_THE_ARRAY)
    distinct, of_range = np.unique(ranges.inputs, return_inverse=True)
    sizes = ints(_largest(arguments(*trace.op_inputs[number])) for number in distinct.tolist())
    return of_event, sizes[of_range]


def ranges_around(labelled: LabelledTrace, events: Ints, named: re.Pattern[str]) -> tuple[CpuEvents, Ints]:
    """The ranges with such a name and with inputs, and the one around the launch of each of `events`, or -1."""
    trace, launches = labelled.trace, labelled.launches
    ranges = trace.cpu[Role.RANGE]
    names = [name for name in np.unique(ranges.name).tolist() if named.match(trace.names[name])]
    ranges = select(ranges, np.isin(ranges.name, names) & (ranges.inputs >= 0))
    launch = launches.of_events(events)
    return ranges, innermost(ranges, launches.thread[launch], launches.time[launch])


def _by_op(tree: CallTree[OpCall], events: Ints) -> tuple[Ints, Ints]:
    """The same for op calls. The innermost is often `record_param_comms`, and c10d's around it has the sizes."""
    sizes = ints(_largest(call.inputs) for call in tree.descriptions)[tree.description]
    of_c10d = ints(call.op.startswith("c10d::") for call in tree.descriptions)[tree.description]
    own = tree.of_event[events]
    around = take(tree.parent, own)
    return np.where((take(sizes, own, 0) == 0) & (take(of_c10d, around, 0) > 0), around, own), sizes


def _largest(inputs: Sequence[Argument]) -> int:
    return max((each.bytes for each in tensors_in(inputs) if each.bytes < MOST), default=0)
