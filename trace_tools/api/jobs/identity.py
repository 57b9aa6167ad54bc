"""What tells whose work a trace holds, and when it was done."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import numpy as np

from trace_tools.model.trace import Trace

# As in torchtitan's rank3_trace.json, vLLM's dp0_pp0_tp3_rank3.<time>.pt.trace.json.gz and our trace.rank3.json.gz.
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    """Of one process in one file."""

    file: str
    #: As the trace states it or, failing that, the name of its file.
    rank: int | None
    states_rank: bool
    #: The machine, where the trace names it, and the process id.
    process: tuple[bytes, str]
    devices: frozenset[str]
    #: The profiler's random number for the recording, or empty.
    trace_id: bytes
    #: From the first GPU event's start to the last one's end, on the machine's clock.
    start: int
    end: int
    events: int
    time: int
    #: Whether the file holds other processes too.
    merged: bool
    annotated: bool
    truncated: bool

    @staticmethod
    def of(trace: Trace, file: str) -> Identity:
        gpu = trace.gpu
        base = trace.header.get("baseTimeNanoseconds", b"").strip()
        offset = int(base) if base.isdigit() and len(base) < 20 else 0
        return Identity(
            file=file,
            rank=_named_rank(file) if trace.rank is None and not trace.merged else trace.rank,
            states_rank=trace.rank is not None,
            process=(trace.header.get("host_name", b""), _without_prefix(trace.process)),
            devices=frozenset(str(lane.device) for lane in trace.lanes),
            trace_id=trace.header.get("trace_id", b""),
            start=offset + int(gpu.start.min()) if len(gpu) else 0,
            end=offset + int((gpu.start + gpu.duration).max()) if len(gpu) else 0,
            events=len(gpu),
            time=int(gpu.duration.sum(dtype=np.int64)),
            merged=trace.merged,
            annotated=trace.annotated is not None,
            truncated=bool(trace.warnings["truncated"]),
        )

    @property
    def pid(self) -> str:
        return self.process[1]

    @property
    def work(self) -> tuple[int, int]:
        """The same in every copy, even in one whose clock was shifted. Two real recordings all but never share it."""
        return self.events, self.time

    @property
    def name(self) -> str:
        return f"process {self.pid} of {self.file}" if self.merged else self.file

    def overlaps(self, other: Identity) -> bool:
        return self.start < other.end and other.start < self.end


def _named_rank(file: str) -> int | None:
    folder, name = os.path.split(file)
    found = _RANK_IN_NAME.search(name) or _RANK_IN_NAME.fullmatch(os.path.basename(folder))
    return int(found[1]) if found else None


def _without_prefix(pid: str) -> str:
    """SGLang's merged trace calls process 500 "[TP00] 500"."""
    return pid.rpartition(" ")[2]
