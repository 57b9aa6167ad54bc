"""How much a collective moves, and the share of that which crosses the slowest link, as nccl-tests counts it."""

from __future__ import annotations

import re
from typing import NamedTuple

from trace_tools.model.trace import Collective
from trace_tools.util.words import counted

from .formulas.tensors import item_size, short_dtype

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
    size = min(elements * item_size(dtype), 1 << 56)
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
