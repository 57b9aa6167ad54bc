"""Why a device is idle during a gap. The event that ends the gap tells, by when and how it was launched.

    CPU   [launch A]  [synchronize......]    [launch B]  [launch C]         [launch D]
    GPU        [A.....................]            [B..........] [C...]          [D...]
                                       |-- SYNC ---|           QUEUED  |- LAUNCH -|

B was launched late, and the CPU was waiting for the GPU when A ended. D was simply launched late. C had been launched
before B ended, so its gap is the device's own; had it been long, the device would have been BLOCKED by something that
the trace does not show. Inside a replay nothing is launched: a short gap is REPLAY and a long one a STALL.

With several devices, the part of a gap in which another one works is PEER if the event waited for that work: on the
device, by not starting though it was launched, or on the CPU, whose thread was in a synchronising call.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.elapsed.intervals import Periods, covered_before
from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Bools, Ints, groups, order_by, take

#: In the order of the fields of `IdleReasons`.
LAUNCH, SYNC, REPLAY, STALL, QUEUED, BLOCKED, UNKNOWN, PEER = range(8)

#: No launch takes this long, nor does an idle device take this long to start what it has been given.
LONG_NS = 1_000_000
#: Inside a replay, one kernel follows another well within this.
_STALL_NS = 50_000
#: The CPU's clock and the GPU's are aligned only to within about this.
_SKEW_NS = 5_000
#: An idle device starts a kernel within about this of its launch, if the kernel depends on nothing.
_START_NS = 10_000
#: Two calls of CUDA that one function makes in a row are at most this far apart. Real traces show up to 6 µs.
_NEXT_CALL_NS = 10_000
_BETWEEN_DEVICES = re.compile(r"DtoD|PtoP")
#: ROCm's `hipMemcpyWithStream` is none: it waits for its stream whatever it copies.
_PLAIN_COPY = re.compile(r"(?!.*WithStream).*Memcpy")


class Syncs(NamedTuple):
    """The calls in which a thread waited for the GPU, by start."""

    start: Ints
    end: Ints
    thread: Ints


class Idle(NamedTuple):
    """Pieces of gaps, in order. Each has one reason."""

    #: The row among the gaps that were asked about.
    gap: Ints
    start: Ints
    end: Ints
    reason: Ints
    #: The thread that launched the event that ends the gap, or -1.
    thread: Ints
    #: For `SYNC`, the row in `Syncs` of the call that the gap began in.
    sync: Ints
    #: Whether that event is no part of a replay.
    is_eager: Bools

    def only(self, rows: Ints | Bools) -> Idle:
        return Idle(*(column[rows] for column in self))  # type: ignore[arg-type]


def find_syncs(labelled: LabelledTrace) -> Syncs:
    """A copy's call is judged by what it copies, as CUDA's rules for that are, and not by its name alone.

    `cudaMemcpy` between two device buffers returns at once. `cudaMemcpyAsync` with pageable memory may wait for the
    copy, and has done so if it ends after it. With pinned memory it never waits, though a small copy may end first.
    """
    trace, launches = labelled.trace, labelled.launches
    gpu, calls, named = trace.gpu, trace.calls, trace.cpu[Role.SYNC]
    copied = [signature.name if signature.kind == "memcpy" else "" for signature in trace.signatures]
    on_devices = np.array([bool(_BETWEEN_DEVICES.search(name)) for name in copied], bool)
    may_wait = np.array([bool(name) and "Pinned" not in name for name in copied], bool) & ~on_devices
    row, call = launches.first[launches.call >= 0], launches.call[launches.call >= 0]

    outlasts = _end(calls.start, calls.duration, call) >= _end(gpu.start, gpu.duration, row)
    blocking = call[outlasts & may_wait[gpu.signature[row]] & ~np.isin(calls.name[call], named.name)]
    plain = [name for name in np.unique(named.name).tolist() if _PLAIN_COPY.match(trace.names[name])]
    at_once = np.isin(named.name, plain) & np.isin(named.start, calls.start[call[on_devices[gpu.signature[row]]]])
    start, duration, thread = (
        np.concatenate((getattr(named, column)[~at_once], getattr(calls, column)[blocking]), dtype=np.int64)
        for column in ("start", "duration", "thread")
    )
    is_copy = np.arange(len(start)) >= len(start) - len(blocking)
    return _with_each_copy_once(Syncs(start, start + duration, thread), is_copy)


def _with_each_copy_once(syncs: Syncs, is_copy: Bools) -> Syncs:
    """`tensor.cpu()` waits in its copy, and then in a synchronisation of the stream. The two become one."""
    order = order_by(syncs.thread, syncs.start)
    (start, end, thread), is_copy = (column[order] for column in syncs), is_copy[order]
    is_adjacent = (thread[:-1] == thread[1:]) & (start[1:] - end[:-1] <= _NEXT_CALL_NS)
    followed = np.flatnonzero(is_copy[:-1] & ~is_copy[1:] & is_adjacent)
    end[followed] = np.maximum(end[followed], end[followed + 1])
    kept = np.delete(np.arange(len(start)), followed + 1)
    kept = kept[np.argsort(start[kept], kind="stable")]
    return Syncs(start[kept], end[kept], thread[kept])


class Waits:
    def __init__(self, labelled: LabelledTrace) -> None:
        launches = labelled.launches
        self._launches, self._calls = launches, labelled.trace.calls
        self._follows_in_replay = np.repeat(launches.is_replay, launches.count)
        self._follows_in_replay[launches.first] = False
        self.syncs = find_syncs(labelled)
        self._syncs_of = dict(groups(self.syncs.thread))
        #: For each thread, the time that it spent in them.
        self._waiting = {
            thread: Periods.covering(self.syncs.start[rows], self.syncs.end[rows])
            for thread, rows in self._syncs_of.items()
        }

    def before(self, event: Ints, gaps: Periods, peers: Periods) -> Idle:
        """Explains the gaps that each `event` ends. `peers` is when any other device of the process is busy."""
        since, until = gaps
        launch = self._launches.of_events(event)
        call, thread = self._launches.call[launch], self._launches.thread[launch]
        in_replay = self._follows_in_replay[event]
        launched = take(self._calls.start, call, 0).astype(np.int64) + take(self._calls.duration, call, 0)
        is_late = (call >= 0) & (launched > since) & ~in_replay
        sync = np.where(is_late, self._sync_around(thread, since), -1)
        length = until - since
        reason = np.select(
            [in_replay & (length <= _STALL_NS), in_replay, call < 0, sync >= 0, is_late, length <= LONG_NS],
            [REPLAY, STALL, UNKNOWN, SYNC, LAUNCH, QUEUED],
            BLOCKED,
        )
        idle = Idle(np.arange(len(event)), since, until, reason, thread, sync, ~self._launches.is_replay[launch])
        ready = np.where(is_late, np.minimum(launched, until), since)
        if (is_stuck := is_late & (until - ready > LONG_NS)).any():
            idle = _cut(idle, ready[is_stuck])
            idle.reason[is_stuck[idle.gap] & (idle.start >= ready[idle.gap])] = BLOCKED
        if not len(peers.start) or not len(event):
            return idle
        beside = covered_before(*peers, until) - covered_before(*peers, ready)
        is_held_back = (until - ready > _START_NS) & (2 * beside >= until - ready) & ~np.isin(reason, (REPLAY, UNKNOWN))
        return self._with_peers(idle, peers, is_held_back)

    def after_the_last(self, since: int, until: int, thread: int, peers: Periods) -> Idle:
        """Explains the time from a device's last event to the end of a trace's only step, which `thread` ran."""
        idle = Idle(*np.array([[0], [since], [until], [LAUNCH], [thread], [-1]]), np.zeros(1, bool))  # type: ignore
        if thread in self._waiting:
            idle = _cut(idle, np.concatenate(self._waiting[thread]))
            inside = self._waiting[thread].hold(idle.start)
            idle.reason[inside] = SYNC
            idle.sync[inside] = self._sync_around(idle.thread[inside], idle.start[inside] + 1)
        return self._with_peers(idle, peers, np.ones(1, bool))

    def _with_peers(self, idle: Idle, peers: Periods, is_held_back: Bools) -> Idle:
        """`is_held_back` has a row per gap."""
        near = slice(np.searchsorted(peers.end, idle.start[0]), np.searchsorted(peers.start, idle.end[-1]))
        idle = _cut(idle, np.concatenate((peers.start[near], peers.end[near], self.syncs.start, self.syncs.end)))
        follows = is_held_back[idle.gap]
        for thread, rows in groups(idle.thread):
            if thread in self._waiting:
                follows[rows] |= (idle.reason[rows] <= SYNC) & self._waiting[thread].hold(idle.start[rows])
        idle.reason[follows & peers.hold(idle.start)] = PEER
        return idle

    def _sync_around(self, thread: Ints, time: Ints) -> Ints:
        """The thread's last synchronisation before each time, if the thread was still waiting then. Else -1."""
        found = np.full(len(thread), -1)
        for number, rows in groups(thread) if self._syncs_of else ():
            if number in self._syncs_of:
                own = self._syncs_of[number]
                latest = take(own, np.searchsorted(self.syncs.start[own], time[rows]) - 1)
                found[rows] = np.where(self._waiting[number].overlap(time[rows] - _SKEW_NS - 1, time[rows]), latest, -1)
        return found


def _cut(idle: Idle, times: Ints) -> Idle:
    row, start, end = Periods(idle.start, idle.end).cut_at(times, int(idle.start[0]), int(idle.end[-1]))
    return idle.only(row)._replace(start=start, end=end)


def _end(start: Ints, duration: Ints, rows: Ints) -> Ints:
    return start[rows].astype(np.int64) + duration[rows]
