"""`memory=True`: which label made each allocation in a graph's pool."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from graphlabel._core.frames import Frame
from graphlabel._core.meta import text
from graphlabel._torch_private import runtime
from graphlabel._torch_private.allocator_log import AllocatorLog, Log
from trace_tools.analyse.tree import fold_path
from trace_tools.model.allocations import NEVER, WORKSPACE, Lifetimes, bytes_by_owner, live_bytes
from trace_tools.model.labelmap import MAX_DEPTH, CaptureMemory
from trace_tools.model.paths import ROOT, Path, Paths, common_depth, join
from trace_tools.util.arrays import Bools, Ints
from trace_tools.util.words import NO_LABEL, memory_size

#: How many owners the note on an out-of-memory error names.
_OWNERS_IN_A_NOTE = 5

_capture_numbers = itertools.count()
#: The device and id of each pool that a recorded graph was captured into, and that still holds memory.
_pools: set[tuple[int, tuple[int, int]]] = set()


class FramePaths(NamedTuple):
    """How a capture's frames become paths."""

    #: The frame that held from each mark to the next.
    frames: Sequence[Frame | None]
    #: Whether a frame with a name is a part of the graph's paths. Those around the capture mostly are not.
    is_part: Callable[[Frame], bool]


class _Claim(NamedTuple):
    """From `time` on, the block at `address` holds a value of the code at `names`, below `frame`."""

    time: int
    address: int
    #: Whether the block has just been allocated for this value, and so never held another.
    is_new: bool
    frame: Frame | None
    names: Path


class MemoryLog:
    """Notes the allocator's clock at each of a capture's marks. An allocation belongs to the last mark before it.

    Raises `allocator_log.CannotRecord`.
    """

    def __init__(self, stream: int) -> None:
        self._allocator = AllocatorLog()
        self._clock = self._allocator.clock
        self._device, self._stream = torch.cuda.current_device(), stream
        self._order = next(_capture_numbers)
        # torch.compile captures its backward graph from inside backward, where no frame of ours says so.
        self._began_in_backward = runtime.backward_call_id() >= 0
        self._mark_times: list[int] = []
        self._claims: list[_Claim] = []
        self._final_log: Log | None = None

    def mark(self) -> None:
        self._mark_times.append(self._clock.value)

    def claim(self, address: int, is_new: bool, frame: Frame | None, names: Path) -> None:
        """For compiled code, which allocates outside its labels, and hands a block from one value on to the next."""
        self._claims.append(_Claim(self._clock.value, address, is_new, frame, names))

    def stop(self) -> None:
        self._final_log = self._allocator.read()
        self._allocator.close()

    def measure(self, pool: tuple[int, int], frame_paths: FramePaths) -> CaptureMemory:
        """Call it after the capture has ended, as only then does torch tell which pool it had."""
        log = self._log()
        log = log[(log["pool_first"] == pool[0]) & (log["pool_second"] == pool[1])]
        lifetimes = _lifetimes(log)
        live = live_bytes(lifetimes.size, lifetimes.born, lifetimes.freed)
        at_peak = int(live.argmax()) if len(log) else None
        peak_time = -1 if at_peak is None else int(lifetimes.born[at_peak])
        paths, path, backward = self._owners(log, peak_time, frame_paths)

        state = self._allocator.pool_state(self._device, pool)
        _pools.add((self._device, pool))
        reserved = {each: self._allocator.pool_state(*each).reserved for each in _pools}
        _pools.difference_update(each for each, size in reserved.items() if not size)
        return CaptureMemory(
            order=self._order,
            device=self._device,
            pool=pool,
            stream=self._stream,
            pool_reserved=state.reserved,
            pool_peak=int(log["pool_in_use"].max(initial=0)) + state.unseen,
            all_pools_reserved=sum(reserved.values()),
            allocations=len(log) - int(log["is_workspace"].sum()),
            prompt_peak=int(live_bytes(lifetimes.size, lifetimes.born, lifetimes.released).max(initial=0)),
            peak_owner=ROOT if at_peak is None else int(path[at_peak]),
            owners=bytes_by_owner(lifetimes, peak_time, paths, path, backward),
        )

    def largest_owners(self, frame_paths: FramePaths) -> str | None:
        """Who held this capture's memory when the allocator ran out of it, or None if it has not."""
        failed_at, log = self._allocator.last_failure(), self._log()
        if failed_at < self._mark_times[0]:
            return None
        paths, path, _ = self._owners(log, failed_at, frame_paths)
        live = _lifetimes(log).live_at(failed_at)
        held: dict[Path, int] = defaultdict(int)
        for number, size in zip(path[live].tolist(), log["size"][live].tolist(), strict=True):
            held[fold_path(paths.parts[number])] += size
        if not held:
            return "When memory ran out, this capture held none. It was taken before the capture began."
        largest = sorted(held, key=held.__getitem__, reverse=True)[:_OWNERS_IN_A_NOTE]
        lines = [f"{memory_size(held[each]):>12}  {join(each) or NO_LABEL}" for each in largest]
        total = memory_size(sum(held.values()))
        return "\n".join([f"When memory ran out, this capture held {total}. Its largest owners:", *lines])

    def _log(self) -> Log:
        log = self._allocator.read() if self._final_log is None else self._final_log
        own: Log = log[log["device"] == self._device]
        return own

    def _owners(self, log: Log, peak_time: int, frame_paths: FramePaths) -> tuple[Paths, Ints, Bools]:
        """The path of each allocation, and whether backward made it."""
        table = _PathTable(frame_paths.is_part)
        marks, mark = np.unique(np.searchsorted(self._mark_times, log["born"], "right") - 1, return_inverse=True)
        frames = [frame_paths.frames[index] if index >= 0 else None for index in marks.tolist()]
        path = np.array([table.number(frame) for frame in frames], np.int64)[mark]
        backward = np.array([_is_backward(frame) for frame in frames], bool)[mark]
        if self._claims:
            makers, is_kept = path.tolist(), (log["released"] == NEVER).tolist()
            is_at_peak = _lifetimes(log).live_at(peak_time).tolist()
            for row, claims in self._claims_by_allocation(log).items():
                time = peak_time if is_at_peak[row] else None
                path[row], backward[row] = table.owner_among(claims, makers[row], time, is_kept[row])
        for row in np.flatnonzero(log["is_workspace"]).tolist():
            path[row] = table.paths.child(int(path[row]), WORKSPACE)
        return table.paths, path, backward | self._began_in_backward

    def _claims_by_allocation(self, log: Log) -> dict[int, list[_Claim]]:
        """A claim to a block that this capture did not allocate, such as an input, is of no interest."""
        found: dict[int, list[_Claim]] = defaultdict(list)
        born, freed, addresses = (log[field].tolist() for field in ("born", "freed", "address"))
        latest: dict[int, int] = {}
        seen = 0
        for claim in self._claims:
            before = bisect.bisect_left(born, claim.time, seen)
            latest.update(zip(addresses[seen:before], range(seen, before), strict=True))
            seen = before
            if (row := latest.get(claim.address)) is not None and claim.time <= freed[row]:
                found[row].append(claim)
        return found


class _PathTable:
    def __init__(self, is_part: Callable[[Frame], bool]) -> None:
        self.paths = Paths()
        self._is_part = is_part
        self._known: dict[Frame | None, int] = {None: ROOT}

    def number(self, frame: Frame | None) -> int:
        known, new = self._known, []
        while frame is not None and frame not in known:
            new.append(frame)
            frame = frame.parent
        number = known[frame]
        for frame in reversed(new):
            if frame.name is not None and self._is_part(frame):
                number = self._child(number, frame.name)
            known[frame] = number
        return number

    def _child(self, parent: int, name: str) -> int:
        if len(self.paths.parts[parent]) >= MAX_DEPTH:
            return parent
        return self.paths.child(parent, name if name.isascii() else text(name))

    def _claimed(self, claim: _Claim) -> int:
        number = self.number(claim.frame)
        for name in claim.names:
            number = self._child(number, name)
        return number

    def owner_among(self, claims: list[_Claim], maker: int, peak_time: int | None, is_kept: bool) -> tuple[int, bool]:
        """The one owner of a block that held several values in turn, and whether that is in backward.

        It is whoever held the block when it counts: at the peak, or at the end if it is kept. If those two differ, it
        is the path that they share. A block that counts at neither moment stays with its first value.

        `maker` is the path at which it was allocated, and `peak_time` is None unless it is live at the peak.
        """
        until_peak = [claim for claim in claims if peak_time is not None and claim.time <= peak_time]
        if is_kept and peak_time is None:
            return self._claimed(claims[-1]), _is_backward(claims[-1].frame)
        claim = until_peak[-1] if until_peak else claims[0]
        owner = self._claimed(claim) if until_peak or claim.is_new else maker
        if is_kept and (last := self._claimed(claims[-1])) != owner:
            one, other = self.paths.parts[owner], self.paths.parts[last]
            owner = self.paths.number(one[: common_depth(one, other)])
        return owner, _is_backward(claim.frame)


def _is_backward(frame: Frame | None) -> bool:
    return frame is not None and frame.launch is not None


def _lifetimes(log: Log) -> Lifetimes:
    return Lifetimes(*(log[field] for field in Lifetimes._fields))
