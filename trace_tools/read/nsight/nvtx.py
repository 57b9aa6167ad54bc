"""NVTX ranges as labels and ops, and the label maps that graphlabel left in a recording as marks."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trace_tools.model import markers
from trace_tools.model.trace import OpInputs
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.nsight import emit_nvtx
from trace_tools.read.nsight.database import Export
from trace_tools.read.nsight.domains import MARK, RANGES, TABLE, Domains
from trace_tools.read.nsight.emit_nvtx import RangeKind
from trace_tools.read.nsight.ids import RecordedProcesses
from trace_tools.read.roles import Group
from trace_tools.read.tables import NO_TIME, Columns, LazyDict, per_distinct
from trace_tools.util.arrays import Ints, K, ints

_MARKER = "graphlabel."


class NvtxRows:
    def __init__(self, export: Export, builder: TraceBuilder, processes: RecordedProcesses) -> None:
        self._export = export
        self._builder = builder
        self._processes = processes
        self.domains = Domains(export, processes, builder.options.nvtx_domains)
        self._text = export.column(TABLE, "text", default="''")
        self._text_id = export.column(TABLE, "textId", default=-1)
        self._registered: LazyDict[bytes] = LazyDict(lambda number: export.strings[number].encode())
        #: When the first range began.
        self.first_start: int | None = None
        #: The `globalTid` of each thread on which `emit_nvtx` shows autograd's nodes.
        self.with_nodes: set[int] = set()

    def read(self, last_time: int) -> None:
        """A range that was never closed lasts until `last_time`."""
        if self.domains.own:
            self._read_ranges(self.domains.own_sql(), last_time, own=True)
            self._read_maps()
        self._read_ranges(self.domains.others_sql(), last_time, own=False)

    def _read_ranges(self, domains: str, last_time: int, *, own: bool) -> None:
        duration = f"coalesce(end - start, max({last_time} - start, 0), {NO_TIME})"
        columns = {"start": f"coalesce(start, {NO_TIME})", "duration": duration, "thread": "globalTid"}
        columns["text_id"] = self._text_id
        where = f"{domains} and {self.domains.type_sql} in {RANGES} and {self._processes.sql()}"
        for batch, own_texts in self._export.batches_with_text(TABLE, columns, self._text, where):
            texts, of_row = _distinct(self._or_registered(own_texts, batch.pop("text_id")))
            stems, sequence_numbers = (texts, [-1] * len(texts)) if own else emit_nvtx.split(texts)
            distinct_stems, of_text = _distinct(stems)
            batch["sequence_number"] = ints(sequence_numbers)[of_row]
            self._add(batch, [self._kind(stem, own) for stem in distinct_stems], of_text[of_row])

    def _or_registered(self, texts: list[bytes], text_id: Ints) -> list[bytes]:
        """Puts the string that was registered for a row in the place of its own text."""
        rows = np.flatnonzero(text_id >= 0)
        for row, number in zip(rows.tolist(), text_id[rows].tolist(), strict=True):
            texts[row] = self._registered[number]
        return texts

    def _kind(self, stem: emit_nvtx.Stem, own: bool) -> RangeKind:
        kind = emit_nvtx.kind_of(stem)
        is_marker = kind.name.startswith(_MARKER)
        if own:
            return kind if is_marker else RangeKind(markers.label_marker(kind.name))
        # Under `emit_nvtx`, graphlabel's events for the PyTorch profiler repeat those in its own domain.
        return RangeKind("") if is_marker and self.domains.own else kind

    def _add(self, batch: Columns, kinds: list[RangeKind], which: Ints) -> None:
        """Each row is of the kind `kinds[which]`. A range without a name is left out."""
        builder, global_tid = self._builder, batch["thread"]
        names, is_op, is_node, sizes = zip(*kinds, strict=True)
        batch["thread"] = per_distinct(lambda tid: builder.threads[self._processes.thread(tid)], global_tid)
        batch["name"] = builder.names.numbers(names)[which]
        ops = np.array(is_op)[which]
        if (ranges := np.array(list(map(bool, names)))[which] & ~ops).any():
            builder.add_cpu(Group.RANGE, {name: column[ranges] for name, column in batch.items()})
            first = int(batch["start"][ranges].min())
            self.first_start = first if self.first_start is None else min(first, self.first_start)
        if ops.any():
            batch["forward_thread"] = ints(is_node)[which]
            if builder.options.details:
                batch["inputs"] = builder.op_inputs.numbers(map(OpInputs, sizes))[which]
            builder.add_cpu(Group.OP, {name: column[ops] for name, column in batch.items()})
            self.with_nodes.update(global_tid[batch["forward_thread"] > 0].tolist())

    def _read_maps(self) -> None:
        where = f"{self.domains.type_sql} = {MARK} and {self.domains.own_sql()}"
        marks: dict[int, list[str]] = defaultdict(list)
        columns = f"distinct globalTid >> 24, {self._text}, {self._text_id}"
        for process, text, text_id in self._export.rows(TABLE, columns, where=where):
            marks[process].append(str(text) or self._export.strings[text_id])
        for process, texts in marks.items():
            self._builder.maps += [(str(self._processes.pid(process)), packed) for packed in markers.parse_maps(texts)]


def _distinct(values: Sequence[K]) -> tuple[list[K], Ints]:
    """The distinct values, and the index of each value among them."""
    first_row: dict[K, int] = {}
    first = ints(map(first_row.setdefault, values, itertools.count()))
    is_first = first == np.arange(len(first))
    return list(first_row), (np.cumsum(is_first) - 1)[first]
