"""What tells whose work a trace holds and when it was done, and whether it only repeats another trace."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.api.jobs.find import FOLDER_DEPTH
from trace_tools.attribute.steps.engines import is_engine_range
from trace_tools.model.trace import Trace
from trace_tools.read import header

# As in torchtitan's rank3_trace.json, vLLM's dp0_pp0_tp3_rank3.<time>.pt.trace.json.gz and our trace.rank3.json.gz.
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


class Identity(NamedTuple):
    """The facts about one process in one file that decide whether it counts, and as which rank."""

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
        """A fingerprint that every copy has, even with a shifted clock, and that two recordings hardly ever share."""
        return self.events, self.time

    @property
    def name(self) -> str:
        return f"process {self.pid} of {self.file}" if self.merged else self.file

    def span_on_clock_of(self, other: Identity) -> tuple[int, int]:
        """Its start and end in the time of `other`.

        Tools that rewrite a trace often drop its base time and keep its times. So only two base times give a shift.
        """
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


_ENDINGS = re.compile(r"(\.(json|pftrace|perfetto-trace|sqlite|nsys-rep|gz|zst))+$", re.IGNORECASE)


def find_copies(traces: Sequence[Identity]) -> dict[int, int]:
    """For the index of each copy, that of its original. Originals are what a profiler wrote, where there is one."""

    def preference(index: int) -> tuple[int, ...]:
        trace = traces[index]
        is_merged = trace.merged or _is_mixed(trace)
        return trace.annotated, is_merged, -trace.events, -trace.cpu_events, not trace.states_rank

    originals: dict[Hashable, list[int]] = defaultdict(list)
    copies: dict[int, int] = {}
    # The processes of one merged file differ from each other, so each original is at most one of them.
    repeated_in: dict[str, set[int]] = defaultdict(set)
    for index in sorted(range(len(traces)), key=preference):
        trace = traces[index]
        candidates = (other for key in _keys_to_search(trace) for other in originals[key])
        elsewhere = (i for i in candidates if traces[i].file != trace.file and i not in repeated_in[trace.file])
        original = next((other for other in elsewhere if _repeats(trace, traces[other])), None)
        if original is None:
            for key in _keys(trace):
                originals[key].append(index)
        else:
            copies[index] = original
            repeated_in[trace.file].add(original)
    return copies


def _keys(trace: Identity) -> list[Hashable]:
    """The keys under which an original is indexed, so that a thousand files need not be compared in pairs."""
    return [("rank", trace.rank), ("work", trace.work), ("pid", trace.pid)]


def _keys_to_search(trace: Identity) -> Iterator[Hashable]:
    if trace.rank is not None:
        yield "rank", trace.rank
    if trace.rank is None or trace.merged or trace.annotated or trace.truncated or _is_mixed(trace):
        yield "work", trace.work
        yield from (("pid", pid) for pid in sorted(trace.launchers))


def _is_mixed(trace: Identity) -> bool:
    """Whether it is a merged file whose processes could not be told apart."""
    return len(trace.launchers) > 1


def _repeats(trace: Identity, original: Identity) -> bool:
    if _is_mixed(trace) and not _is_mixed(original):
        return original.pid in trace.launchers and original.lies_within(trace)
    return _was_merged_from(trace, original) if trace.merged else _was_copied_from(trace, original)


def _was_merged_from(trace: Identity, original: Identity) -> bool:
    """Whether `trace`, one process of a merged file, holds the work of `original`.

    Its rank proves little: a merged file has one header for all processes, and may number them in its own way.
    """
    same_process = bool(trace.pid) and trace.pid == original.pid
    if trace.work == original.work:
        return same_process or trace.rank in (None, original.rank)
    # It may hold several recordings of one process as one, which then begins or ends just as one of them does.
    start, end = trace.span_on_clock_of(original)
    shares_an_end = start == original.start or end == original.end
    same_rank = trace.rank is not None and trace.rank == original.rank
    return (same_process or same_rank) and shares_an_end or same_process and trace.lies_within(original)


def _was_copied_from(trace: Identity, original: Identity) -> bool:
    """Whether `trace` holds all or a part of `original`. People cut a trace down so that a viewer can open it."""
    if _differ(trace.rank, original.rank, None) or not trace.lies_within(original):
        return False
    same_work = trace.work == original.work
    if trace.annotated or trace.truncated:
        return same_work or bool(trace.pid) and trace.pid == original.pid and trace.trace_id == original.trace_id
    if _differ(trace.pid, original.pid, "") or _differ(trace.process[0], original.process[0], b""):
        return False
    is_part = trace.events < original.events and not _differ(trace.trace_id, original.trace_id, b"")
    # Equal times prove little in a made-up trace, so something else must also say that the two are one.
    same_recording = bool(original.trace_id) and trace.trace_id in (original.trace_id, b"")
    same_rank = original.states_rank or trace.rank is not None and trace.rank == original.rank
    return (same_work or is_part) and (same_recording or same_rank or _stem(trace.file) == _stem(original.file))


def _differ(one: object, other: object, unknown: object) -> bool:
    return one != other and unknown not in (one, other)


def _stem(file: str) -> str:
    return _ENDINGS.sub("", os.path.abspath(file))
