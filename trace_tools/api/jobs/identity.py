"""What tells whose work a trace holds, and when it was done."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import numpy as np

from trace_tools.api.jobs.find import FOLDER_DEPTH
from trace_tools.attribute.steps.engines import is_engine_range
from trace_tools.model.trace import Trace
from trace_tools.read import header

# As in torchtitan's rank3_trace.json, vLLM's dp0_pp0_tp3_rank3.<time>.pt.trace.json.gz and our trace.rank3.json.gz.
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    """Of one process in one file."""

    file: str
    #: As the trace states it or, failing that, the name of its file.
    rank: int | None
    states_rank: bool
    #: The number of ranks in its job, where the trace states it.
    world_size: int | None
    #: The machine, where the trace names it, and the process id.
    process: tuple[bytes, str]
    #: Every process id that launched work. There are several in a merged file that could not be taken apart.
    launchers: frozenset[str]
    devices: frozenset[str]
    #: The profiler's random number for the recording, or empty.
    trace_id: bytes
    #: The machine's clock at the trace's time 0, or 0 if the trace does not say.
    base_time: int
    #: From the first GPU event's start to the last one's end, in the trace's time.
    start: int
    end: int
    events: int
    time: int
    cpu_events: int
    #: Whether the file holds other processes too.
    merged: bool
    annotated: bool
    truncated: bool
    #: Whether it replays graphs, and whether an engine says what kind each of its steps is.
    replays: bool
    from_engine: bool

    @staticmethod
    def of(trace: Trace, file: str) -> Identity:
        gpu = trace.gpu
        threads = np.flatnonzero(np.bincount(trace.calls.thread)).tolist()
        return Identity(
            file=file,
            rank=_named_rank(file) if trace.rank is None and not trace.merged else trace.rank,
            states_rank=trace.rank is not None,
            world_size=header.world_size(trace.header),
            process=(trace.header.get("host_name", b""), _without_prefix(trace.process)),
            launchers=frozenset(_without_prefix(str(trace.threads[thread].pid)) for thread in threads),
            devices=frozenset(str(lane.device) for lane in trace.lanes),
            trace_id=trace.header.get("trace_id", b""),
            base_time=header.base_time(trace.header),
            start=int(gpu.start.min()) if len(gpu) else 0,
            end=int((gpu.start + gpu.duration).max()) if len(gpu) else 0,
            events=len(gpu),
            time=int(gpu.duration.sum(dtype=np.int64)),
            cpu_events=len(trace.calls.start) + sum(map(len, trace.cpu.values())),
            merged=trace.merged,
            annotated=trace.annotated is not None,
            truncated=bool(trace.warnings["truncated"]),
            replays=any("GraphLaunch" in name for name in trace.names),
            from_engine=any(map(is_engine_range, trace.names)),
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

    def span_on_clock_of(self, other: Identity) -> tuple[int, int]:
        """Tools that rewrite a trace often drop its base time and keep the times, so without it those are compared."""
        shift = self.base_time - other.base_time if self.base_time and other.base_time else 0
        return self.start + shift, self.end + shift

    def overlaps(self, other: Identity) -> bool:
        start, end = self.span_on_clock_of(other)
        return start < other.end and other.start < end

    def lies_within(self, other: Identity) -> bool:
        start, end = self.span_on_clock_of(other)
        return other.start <= start and end <= other.end and self.devices <= other.devices


def _named_rank(file: str) -> int | None:
    """The last one in the name, as in `lora_rank16_rank3.json`; else that of a folder, as in `rank3/step_10/`."""
    *folders, name = os.path.normpath(file).split(os.sep)
    of_folders = [found[1] for folder in folders[-FOLDER_DEPTH:] if (found := _RANK_IN_NAME.fullmatch(folder))]
    numbers = _RANK_IN_NAME.findall(name) or of_folders
    return int(numbers[-1]) if numbers else None


def _without_prefix(pid: str) -> str:
    """SGLang's merged trace calls process 500 "[TP00] 500"."""
    return pid.rpartition(" ")[2]
