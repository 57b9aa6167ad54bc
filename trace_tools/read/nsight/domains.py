"""Which NVTX domains hold labels. A domain is a library's or a program's own stack of ranges."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from trace_tools.model import markers
from trace_tools.read.nsight.database import Export
from trace_tools.read.nsight.ids import RecordedProcesses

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
    if range_name.startswith((markers.REPLAY, markers.FUSED)):
        return markers.NVTX_DOMAIN
    return next((library for start, library in _LIBRARY_BY_RANGE.items() if range_name.startswith(start)), "")
