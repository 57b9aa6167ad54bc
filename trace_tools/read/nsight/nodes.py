"""Follows each replayed node back to the moment of its capture.

Nsight writes a row whenever a node is made. Instantiating or cloning a graph makes new nodes, each with two rows, of
which only the second names the node that it was copied from:

    time  graphNodeId  originalGraphNodeId
     100  1:0                                 captured, under the ranges that we want
     900  2:0                                 instantiated
     901  2:0          1:0

A kernel of the replay says `2:0`, and its origin is the time 100 and the thread of that row.
"""

from __future__ import annotations

import numpy as np

from trace_tools.model.trace import NodeOrigin
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.nsight.database import Export
from trace_tools.read.nsight.ids import RecordedProcesses
from trace_tools.read.tables import Columns
from trace_tools.util.arrays import Ints, ints, run_starts

_TABLE = "CUDA_GRAPH_NODE_EVENTS"
_MOST_COPIES = 64


def read_origins(
    export: Export, builder: TraceBuilder, processes: RecordedProcesses, replayed: dict[int, set[int]], since: int
) -> None:
    """`replayed` has the nodes of each process. One that was captured before the time `since` was in no range."""
    columns = {
        name: export.column(_TABLE, name) for name in ("start", "globalTid", "graphNodeId", "originalGraphNodeId")
    }
    batches = list(export.batches(_TABLE, columns, processes.sql()))
    if not batches:
        return
    table = {name: np.concatenate([batch[name] for batch in batches]) for name in columns}
    del batches
    for process, own_nodes in replayed.items():
        own = table["globalTid"] >> 24 == process
        nodes = ints(sorted(own_nodes))
        rows = _one_row_per_node({name: column[own] for name, column in table.items()})
        origin = _origin_rows(rows, nodes)
        builder.node_origins[processes.pid(process)] = {
            divmod(node, 1 << 32): NodeOrigin(builder.threads[processes.thread(global_tid)], time)
            for node, global_tid, time in zip(
                nodes[origin >= 0].tolist(),
                rows["globalTid"][origin[origin >= 0]].tolist(),
                rows["start"][origin[origin >= 0]].tolist(),
                strict=True,
            )
            if time >= since
        }


def _one_row_per_node(rows: Columns) -> Columns:
    """Sorted by node: the row that names an original, or else the first."""
    order = np.lexsort((rows["start"], -rows["originalGraphNodeId"], rows["graphNodeId"]))
    order = order[run_starts(rows["graphNodeId"][order])]
    return {name: column[order] for name, column in rows.items()}


def _origin_rows(rows: Columns, nodes: Ints) -> Ints:
    """For each node, the row of its first ancestor, or -1. A node that is no copy was made by the instantiation."""
    known, original = np.append(rows["graphNodeId"], -1), np.append(rows["originalGraphNodeId"], 0)

    def row_of(node: Ints) -> Ints:
        row = np.searchsorted(known[:-1], node)
        return np.where(known[row] == node, row, -1)

    row = row_of(original[row_of(nodes)])
    for _ in range(_MOST_COPIES):
        if not (copied := original[row] > 0).any():
            break
        row[copied] = row_of(original[row[copied]])
    return np.where(original[row] > 0, -1, row)
