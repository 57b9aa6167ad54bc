"""Nsight's ids of processes and threads, and the `pid` and `tid` that they get in a trace.

A `globalTid` has the thread in its low 24 bits. The rest is the process: its pid in 24 bits, then the machine.
"""

from __future__ import annotations

from collections.abc import Collection

from trace_tools.model.trace import Thread, TrackId

_LOW = 0xFFFFFF


class RecordedProcesses:
    """The processes to read, each known by `globalPid >> 24`. With none, every process is read."""

    def __init__(self, processes: Collection[int]) -> None:
        self.all = list(processes)
        pids_differ = len({process & _LOW for process in processes}) == len(processes)
        # This is how merge tools mark the pids of a rank, so the builder knows how to tell the processes apart.
        self._tags = {p: f"[pid {p & _LOW if pids_differ else p}]" for p in processes if len(processes) > 1}

    def sql(self) -> str:
        """The condition that a row's `globalTid` is of one of them."""
        return f"globalTid >> 24 in ({', '.join(map(str, self.all))})" if self.all else "globalTid is not null"

    def pid(self, process: int) -> TrackId:
        return f"{self._tags[process]} {process & _LOW}" if process in self._tags else process & _LOW

    def gpu_pid(self, process: int, device: int) -> TrackId:
        return f"{self._tags[process]} GPU {device}" if process in self._tags else device

    def thread(self, global_tid: int) -> Thread:
        return Thread(self.pid(global_tid >> 24), global_tid & _LOW)
