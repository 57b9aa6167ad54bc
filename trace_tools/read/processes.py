"""Tells the processes of a merged file apart.

Tools merge the traces of several ranks into one file so that Perfetto shows them side by side. A CPU event names its
process, but a GPU event names only its device, and correlations repeat from rank to rank. So the question is whose each
GPU event is. Four kinds of evidence are tried in turn:

1. The tool tagged every pid, as in `[TP01] 501` and `[TP01] 1`, or named it, as in `RANK 1 - GPU`.
2. The tool put all of a process, its GPU too, under one pid.
3. The ranks' events follow one another in the file, so a GPU event's place tells.
4. The tool gave each rank pids and correlations of its own, so that just one process has a GPU's launches.

With none of these the file stays whole, and launches that several processes claim get a warning later.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.model.trace import Lane, Role, Thread, TrackId
from trace_tools.read.tables import Records, keep_rows
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, narrow, run_starts

_BRACKETS = re.compile(r"\[[^\]]+\]")
_RANK = re.compile(r"(?<![a-z])rank[ _:=-]?(\d{1,9})", re.IGNORECASE)
_PARALLEL_RANK = re.compile(r"(TP|PP|DP)-?(\d{1,9})")


class ProcessHints:
    """What a reader noticed about pids, besides the events."""

    def __init__(self) -> None:
        #: From `process_name` events. Empty where a pid was given several.
        self.names: dict[TrackId, str] = {}
        #: The position of each pid's first event. Only when positions were asked for.
        self.first_position: dict[TrackId, int] = {}
        #: The `rank` arg of that event, which some tools add.
        self.ranks: dict[TrackId, int] = {}

    def name(self, pid: TrackId, name: str) -> None:
        self.names[pid] = name if self.names.get(pid, name) == name else ""

    def absorb(self, later: ProcessHints, offset: int) -> None:
        for pid, name in later.names.items():
            self.name(pid, name)
        self.first_position = {pid: at + offset for pid, at in later.first_position.items()} | self.first_position
        self.ranks = later.ranks | self.ranks

    def tag(self, pid: TrackId) -> str:
        """What a merge tool put on every pid of one rank, or ""."""
        if found := _BRACKETS.match(str(pid)):
            return found[0]
        found = _RANK.search(str(pid)) or _RANK.search(self.names.get(pid, ""))
        return f"rank {int(found[1])}" if found else ""


class Process(NamedTuple):
    #: Of its launches, as text.
    pid: str
    rank: int | None
    #: In a merged file: its rows among the GPU events, and for each thread of the file whether it is its own.
    gpu_rows: Ints = np.zeros(0, np.int64)
    has_thread: Bools = np.zeros(0, bool)


def find_processes(
    records: Records, threads: Sequence[Thread], lanes: Sequence[Lane], hints: ProcessHints
) -> list[Process]:
    """Those with GPU work, and at least one. `records` must be in the order of the file."""
    pids: Interner[TrackId] = Interner()
    pid_of_call = narrow(pids.numbers(thread.pid for thread in threads))[records.calls["thread"]]
    launchers = [list(pids)[number] for number in np.flatnonzero(np.bincount(pid_of_call)).tolist()]
    tags = [hints.tag(lane.pid) for lane in lanes]
    if all(tags) and len(set(tags)) > 1:
        return _by_tag(records, threads, lanes, launchers, hints)
    owner = None
    if len(launchers) > 1:
        launcher_of_call = ints(launchers.index(pid) if pid in launchers else -1 for pid in pids)[pid_of_call]
        owner = _by_pid(records, lanes, launchers, launcher_of_call)
        if owner is None:
            owner = _by_place(records, launchers, launcher_of_call, hints)
        if owner is None:
            owner = _by_correlation(records, lanes, launcher_of_call)
    processes = [
        Process(str(pid), hints.ranks.get(pid, _ranks([hints.tag(pid)])[0]), rows, _is_of(threads, {pid}))
        for pid, rows in ((launchers[number], rows) for number, rows in (() if owner is None else groups(owner)))
    ]
    if len(processes) > 1:
        return processes
    own = [pid for pid in launchers if tags and hints.tag(pid) == tags[0]] or launchers
    pid = processes[0].pid if processes else str(own[0]) if own else ""
    return [Process(pid, _ranks(tags[:1])[0] if tags and isinstance(lanes[0].pid, str) else None)]


def records_of(process: Process, records: Records, lanes: Sequence[Lane]) -> tuple[Records, list[Lane]]:
    """A copy of one process's events, and its own lanes."""
    own = Records(dict(records.gpu), dict(records.calls), {role: dict(table) for role, table in records.cpu.items()})
    keep_rows(own.gpu, process.gpu_rows)
    # The profiler's own span is on a track of no process.
    for table in (own.calls, *(table for role, table in own.cpu.items() if role != Role.WINDOW)):
        keep_rows(table, process.has_thread[table["thread"]])
    used, lane = np.unique(own.gpu["lane"], return_inverse=True)
    own.gpu["lane"] = narrow(lane)
    return own, [lanes[number] for number in used.tolist()]


def _by_tag(
    records: Records, threads: Sequence[Thread], lanes: Sequence[Lane], launchers: list[TrackId], hints: ProcessHints
) -> list[Process]:
    tags: Interner[str] = Interner()
    tag_of_event = narrow(tags.numbers(hints.tag(lane.pid) for lane in lanes))[records.gpu["lane"]]
    tag_of_pid = {thread.pid: hints.tag(thread.pid) for thread in threads}
    names, ranks = list(tags), _ranks(list(tags))
    processes = []
    for number, rows in groups(tag_of_event):
        own = {pid for pid, tag in tag_of_pid.items() if tag == names[number]}
        pid = next((str(pid) for pid in launchers if pid in own), names[number])
        processes.append(Process(pid, ranks[number], rows, _is_of(threads, own)))
    return processes or [Process("", None)]


def _by_pid(records: Records, lanes: Sequence[Lane], launchers: list[TrackId], launcher_of_call: Ints) -> Ints | None:
    """The launcher of each GPU event, if that is the process under whose pid it is drawn."""
    if {lane.pid for lane in lanes} != set(launchers):
        return None
    owner: Ints = ints(launchers.index(lane.pid) for lane in lanes)[records.gpu["lane"]]
    return owner if _have_the_launches(owner, records, launcher_of_call) else None


def _by_place(records: Records, launchers: list[TrackId], launcher_of_call: Ints, hints: ProcessHints) -> Ints | None:
    """The launcher of each GPU event, if the file is one rank's events after another's."""
    position = records.gpu["position"]
    in_turn = launcher_of_call[run_starts(launcher_of_call)]
    if not len(position) or len(in_turn) > len(launchers):
        return None
    begins = ints(hints.first_position[launchers[number]] for number in in_turn.tolist())
    if (np.diff(begins) < 0).any():
        return None
    turn = np.searchsorted(begins, position) - 1
    if not (turn == len(begins) - 1).any():  # each rank's GPU events come before its CPU events
        turn += 1
    owner: Ints = in_turn[np.maximum(turn, 0)]
    # A file that lists all CPU events first, or all events by time, fails here.
    return owner if len(set(turn.tolist())) > 1 and _have_the_launches(owner, records, launcher_of_call) else None


def _have_the_launches(owner: Ints, records: Records, launcher_of_call: Ints) -> bool:
    """Whether each owner made most launches of its events. Older work may have the correlation of another's call."""
    correlation, called = records.gpu["correlation"], records.calls["correlation"]
    launched = np.isin(correlation, called)
    for number, rows in groups(owner):
        own = np.isin(correlation[rows], called[launcher_of_call == number])
        if 4 * np.count_nonzero(own) < 3 * np.count_nonzero(launched[rows]):
            return False
    return True


def _by_correlation(records: Records, lanes: Sequence[Lane], launcher_of_call: Ints) -> Ints | None:
    """The launcher of each GPU event, if for each GPU one process has far more of its launches than any other."""
    track = narrow(Interner[TrackId]().numbers(lane.pid for lane in lanes))[records.gpu["lane"]]
    owner = np.zeros(len(track), np.int64)
    order = np.argsort(records.calls["correlation"], kind="stable")
    called, launcher = records.calls["correlation"][order], launcher_of_call[order]
    for _, rows in groups(track):
        claims = np.bincount(launcher[np.isin(called, records.gpu["correlation"][rows])], minlength=2)
        second, best = np.sort(claims)[-2:]
        if 2 * second >= best:
            return None
        owner[rows] = claims.argmax()
    return owner


def _is_of(threads: Sequence[Thread], pids: set[TrackId]) -> Bools:
    return np.array([thread.pid in pids for thread in threads], bool)


def _ranks(tags: list[str]) -> list[int | None]:
    """The rank that each tag states. SGLang's give a rank per kind of parallelism, as in `[TP01-DP00-PP01]`."""
    stated = [{kind: int(number) for kind, number in _PARALLEL_RANK.findall(tag)} for tag in tags]
    if not all(stated):
        return [int(found[1]) if (found := _RANK.search(tag)) else None for tag in tags]
    ranks, size = [0] * len(tags), 1
    for kind in ("TP", "PP", "DP"):  # from the fastest to the slowest to count up
        numbers = [own.get(kind, 0) for own in stated]
        ranks = [rank + size * number for rank, number in zip(ranks, numbers, strict=True)]
        size *= max(numbers) + 1
        if kind == "PP" and len(set(ranks)) == len(ranks):  # with DP attention, the DP rank is a part of the TP rank
            break
    return list(ranks)
