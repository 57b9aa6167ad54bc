"""Why a device is idle during a gap. The event that ends the gap tells, by when and how it was launched.

    CPU   [launch A]  [synchronize......]    [launch B]  [launch C]         [launch D]
    GPU        [A.....................]            [B..........] [C...]          [D...]
                                       |-- SYNC ---|           QUEUED  |- LAUNCH -|

B was launched late, and the CPU was waiting for the GPU when A ended. D was simply launched late. C had been launched
before B ended, so its gap is the device's own; had it been long, the device would have been BLOCKED by something that
the trace does not show. Inside a replay nothing is launched: a short gap is REPLAY and a long one a STALL.
"""

from __future__ import annotations

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Bools, Ints, groups, take

#: In the order of the fields of `IdleReasons`.
LAUNCH, SYNC, REPLAY, STALL, QUEUED, BLOCKED, UNKNOWN = range(7)

#: No launch takes this long, nor does an idle device take this long to start what it has been given.
LONG_NS = 1_000_000
#: Inside a replay, one kernel follows another well within this.
_STALL_NS = 50_000
#: The CPU's clock and the GPU's are aligned only to within about this.
_SKEW_NS = 5_000


class Waits:
    def __init__(self, labelled: LabelledTrace) -> None:
        trace, launches = labelled.trace, labelled.launches
        self._launches, self._calls = launches, trace.calls
        self._follows_in_replay = np.repeat(launches.is_replay, launches.count)
        self._follows_in_replay[launches.first] = False

        # A call that outlasts the copy that it launched has waited for it, whatever its name says.
        is_copy = np.array([signature.kind == "memcpy" for signature in trace.signatures], bool)
        copies = np.flatnonzero(is_copy[trace.gpu.signature[launches.first]] & (launches.call >= 0))
        call, row = launches.call[copies], launches.first[copies]
        call_end = _end(trace.calls.start, trace.calls.duration, call)
        blocking = call[call_end >= _end(trace.gpu.start, trace.gpu.duration, row)]
        syncs = trace.cpu[Role.SYNC]
        start, duration, thread = (
            np.concatenate((getattr(syncs, name), getattr(trace.calls, name)[blocking]), dtype=np.int64)
            for name in ("start", "duration", "thread")
        )
        #: For each thread, when its synchronisations began, in order, and the latest end so far.
        self._syncs: dict[int, tuple[Ints, Ints]] = {}
        for number, rows in groups(thread):
            rows = rows[np.argsort(start[rows])]
            self._syncs[number] = start[rows], np.maximum.accumulate(start[rows] + duration[rows])

    def explain(self, event: Ints, since: Ints, until: Ints) -> tuple[Ints, Ints, Bools]:
        """For gaps that each `event` ends: the reason, how much of the gap it explains, and whether the event is eager.

        What a reason leaves unexplained is `BLOCKED`.
        """
        explained = until - since
        reason = np.where(explained <= _STALL_NS, REPLAY, STALL)
        is_eager = np.zeros(len(event), bool)
        own = np.flatnonzero(~self._follows_in_replay[event])
        launch = self._launches.of_events(event[own])
        call, since, until = self._launches.call[launch], since[own], until[own]
        launched = take(self._calls.start, call, 0).astype(np.int64) + take(self._calls.duration, call, 0)
        late = (call >= 0) & (launched > since)
        waited = late & self._was_waiting(self._launches.thread[launch], since)
        is_short = until - since <= LONG_NS
        reason[own] = np.select([call < 0, waited, late, is_short], [UNKNOWN, SYNC, LAUNCH, QUEUED], BLOCKED)
        explained[own] = np.where(late & (until - launched > LONG_NS), launched, until) - since
        is_eager[own] = ~self._launches.is_replay[launch]
        return reason, explained, is_eager

    def _was_waiting(self, thread: Ints, time: Ints) -> Bools:
        waiting = np.zeros(len(thread), bool)
        for number, rows in groups(thread) if self._syncs else ():
            if number in self._syncs:
                began, ended = self._syncs[number]
                latest = np.searchsorted(began, time[rows]) - 1
                waiting[rows] = (latest >= 0) & (ended[latest] + _SKEW_NS >= time[rows])
        return waiting


def _end(start: Ints, duration: Ints, rows: Ints) -> Ints:
    return start[rows].astype(np.int64) + duration[rows]
