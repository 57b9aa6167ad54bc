"""NVTX ranges as labels and ops, and the label maps that graphlabel left in a recording as marks."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from trace_tools.model import markers
from trace_tools.model.trace import OpInputs
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.nsight.database import Export, RecordedProcesses
from trace_tools.read.roles import Group
from trace_tools.read.tables import NO_TIME, Columns, per_distinct
from trace_tools.util.arrays import Ints, K, ints
from trace_tools.util.memo import Memo

# Which NVTX domains hold labels. A domain is a library's or a program's own stack of ranges.


TABLE = "NVTX_EVENTS"
MARK, RANGES, _NAMES_DOMAIN = 34, (59, 60), 75

_LIBRARIES = re.compile(
    r"cu(?:BLAS|DNN|FFT|SPARSE|SOLVER|RAND|TENSOR|File|DSS)\w*|CCCL|CUB|Thrust|NCCL|NVSHMEM|TensorRT|myelin.*|DALI|NPP"
    r"|nvJPEG\w*|MPI|UCX|OpenSHMEM|(?:Python )?GIL.*|Python Periodic Sampling",
    re.IGNORECASE,
)
#: A recording can lack the row that names a domain. Then the name of a range in it tells the library.
_LIBRARY_BY_RANGE = {"nccl": "NCCL", "cublas": "cuBLAS", "cudnn": "cuDNN", "cub::": "CCCL", "thrust::": "CCCL"}

#: A process and one of its `domainId`.
Domain = tuple[int, int]


class Domains:
    def __init__(self, export: Export, processes: RecordedProcesses, asked_for: Sequence[str]) -> None:
        self.id_sql = export.column(TABLE, "domainId")
        self.type_sql = export.column(TABLE, "eventType", default=RANGES[0])
        self._one_process = len(processes.all) == 1
        names = self._names(export, processes)
        #: Those of graphlabel itself, with the labels and markers of a program that it was in.
        self.own = {domain for domain, name in names.items() if name == markers.NVTX_DOMAIN}
        self._left_out = {
            domain
            for domain, name in names.items()
            if _LIBRARIES.fullmatch(name) and not any(fnmatchcase(name.lower(), p.lower()) for p in asked_for)
        }
        self.names = tuple(sorted(set(names.values()) - {""}))
        self.left_out_names = tuple(sorted({names[domain] for domain in self._left_out}))

    def own_sql(self) -> str:
        return self._any_of(self.own)

    def others_sql(self) -> str:
        """The condition that a row is of the default domain, of one of the program's, or of one that was asked for."""
        return f"not {self._any_of(self.own | self._left_out)}"

    def _any_of(self, domains: set[Domain]) -> str:
        if self._one_process:  # which is far quicker to test
            return f"{self.id_sql} in ({', '.join(str(number) for _, number in sorted(domains))})"
        # A process takes 40 bits at most, which leaves 23 for the domain.
        keys = ", ".join(str(process << 23 | number) for process, number in sorted(domains))
        return f"(globalTid >> 24 << 23 | {self.id_sql}) in ({keys})"

    def _names(self, export: Export, processes: RecordedProcesses) -> dict[Domain, str]:
        text, text_id = export.column(TABLE, "text", default="''"), export.column(TABLE, "textId", default=-1)
        is_naming = f"{self.type_sql} = {_NAMES_DOMAIN}"
        # The naming rows and one other row of each domain. `distinct` streams where `group by` would sort the table.
        columns = f"distinct globalTid >> 24, {self.id_sql}, {is_naming}"
        names = {}
        found = export.rows(TABLE, columns, where=f"{self.id_sql} > 0 and {processes.sql()}").fetchall()
        for process, number, naming in sorted(found, key=lambda row: not row[2]):
            if (process, number) in names or not isinstance(number, int):
                continue
            kind = is_naming if naming else f"{self.type_sql} in {RANGES}"
            where = f"{self.id_sql} = {number} and globalTid >> 24 = {process} and {kind} limit 1"
            for plain, registered in export.rows(TABLE, text, text_id, where=where):
                name = str(plain) or export.strings[registered]
                names[process, number] = name if naming else _library_of(name)
        return names


def _library_of(range_name: str) -> str:
    if range_name.startswith(markers.REPLAY + markers.FUSED):
        return markers.NVTX_DOMAIN
    return next((library for start, library in _LIBRARY_BY_RANGE.items() if range_name.startswith(start)), "")


# The names that PyTorch's `emit_nvtx` gives its ranges, such as `aten::mm, seq = 1, op_id = 6, sizes = [[2, 4], ...]`.
#
# It wraps every op, autograd node and `record_function` alike, so only the name tells which of them a range is.


_FIELDS = re.compile(
    rb", (?:(?:stashed )?seq = (\d{1,18})(?:, op_id = \d+)?|op_id = \d+|(?=sizes = \[))"
    rb"(?:(?:, )?sizes = (\[[][\d, -]*\]))?(?:, input_op_ids = |$)"
)
_NODE = re.compile(r"(?!autograd::engine).*(?:Backward\d*|CopySlices|CopyBackwards)|torch::autograd::.*")
_OP = re.compile(
    r"(?!FSDP::)\w+::[\w.]+|(?:autograd::engine|torch::autograd)::.*|triton_\w+|detach_?|record_param_comms"
    r"|TorchDynamo Cache Lookup|Torch-Compiled Region.*"
)
#: Ranges that torch.distributed opens with the tensors as inputs.
_COLLECTIVE = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):\w")

#: What repeats of a range's text: its name, its sizes or None, and whether it has a sequence number. The text of a
#: range that is not from `emit_nvtx` stays whole.
Stem = tuple[bytes, bytes | None, bool] | bytes


class RangeKind(NamedTuple):
    name: str
    is_op: bool = False
    #: An autograd node, which has the sequence number of its forward op.
    is_node: bool = False
    #: The dims of the op's inputs, as JSON.
    sizes: bytes = b"null"


def split(texts: list[bytes]) -> tuple[list[Stem], list[int]]:
    """The stem of each text, and its sequence number or -1. There are millions of texts, and few stems."""
    found = list(map(_FIELDS.search, texts))
    stems: list[Stem] = [
        (text[: fields.start()], fields[2], fields[1] is not None) if fields else text
        for text, fields in zip(texts, found, strict=True)
    ]
    return stems, [int(fields[1] or -1) if fields else -1 for fields in found]


def kind_of(stem: Stem) -> RangeKind:
    if isinstance(stem, bytes):
        return RangeKind(stem.decode(errors="replace"))
    name, sizes, is_numbered = stem[0].decode(errors="replace"), stem[1] or b"null", stem[2]
    has_tensors = re.search(rb"\d", sizes) and not _COLLECTIVE.match(name)
    is_op = bool(is_numbered or has_tensors or _OP.fullmatch(name))
    return RangeKind(name, is_op, is_op and bool(_NODE.fullmatch(name)), sizes)


class NvtxRows:
    def __init__(self, export: Export, builder: TraceBuilder, processes: RecordedProcesses) -> None:
        self._export = export
        self._builder = builder
        self._processes = processes
        self.domains = Domains(export, processes, builder.options.nvtx_domains)
        self._text = export.column(TABLE, "text", default="''")
        self._text_id = export.column(TABLE, "textId", default=-1)
        self._registered: Memo[bytes] = Memo(lambda number: export.strings[number].encode())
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
            stems, sequence_numbers = (texts, [-1] * len(texts)) if own else split(texts)
            distinct_stems, of_text = _distinct(stems)
            batch["sequence_number"] = ints(sequence_numbers)[of_row]
            self._add(batch, [self._kind(stem, own) for stem in distinct_stems], of_text[of_row])

    def _or_registered(self, texts: list[bytes], text_id: Ints) -> list[bytes]:
        """Puts the string that was registered for a row in the place of its own text."""
        rows = np.flatnonzero(text_id >= 0)
        for row, number in zip(rows.tolist(), text_id[rows].tolist(), strict=True):
            texts[row] = self._registered[number]
        return texts

    def _kind(self, stem: Stem, own: bool) -> RangeKind:
        kind = kind_of(stem)
        is_marker = kind.name.startswith(markers.PREFIXES)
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
