"""A log of what torch's caching allocator does in the pools of CUDA graphs.

torch's own ways to learn this would disturb the user: a peak can only be measured by resetting theirs, and there is
one memory history, which may be in use. So allocator_log.cpp attaches a tracker, which torch takes only from C++.

Times are readings of the log's clock, which counts the allocator's events.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from graphlabel._torch_private import native

_torch: Any = torch

#: `size` is what the program asked for, and `grew` what the pool reserved to serve it. `pool_in_use` is the sum of the
#: pool's live blocks just afterwards. The program frees a block at `released`, and the allocator may reuse it from
#: `freed` on: `record_stream` sets the two apart. A time that has not come yet is the largest integer.
ALLOCATION = np.dtype(
    [
        (field, np.int64)
        for field in (
            *("device", "pool_first", "pool_second", "address", "size", "grew", "pool_in_use", "is_workspace"),
            *("born", "released", "freed"),
        )
    ]
)
Log = npt.NDArray[np.void]
_DeviceAndPool = tuple[int, tuple[int, int]]
_BY_POOL = "reserved_bytes_by_private_pools"

#: The pools that held memory before the tracker was attached, and of which it has not been told yet.
_older_pools: set[_DeviceAndPool] = set()


class CannotRecord(Exception):
    """The message says why, and what to do."""


class PoolState(NamedTuple):
    reserved: int
    #: Live blocks that were allocated before the tracker was attached, and that `pool_in_use` has not counted so far.
    unseen: int


class _PoolTotals(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_int64), ("in_use", ctypes.c_int64))


class AllocatorLog:
    """Holds the allocations in all graphs' pools from now until `close`. CUDA must have been started."""

    def __init__(self) -> None:
        library = _attached_library()
        if isinstance(library, str):
            raise CannotRecord(library)
        self._library = library
        #: Its `value` is the time of the next event.
        self.clock = ctypes.c_int64.in_dll(library, "allocator_clock")
        self._start = library.begin_capture()

    def close(self) -> None:
        self._library.end_capture()

    def read(self) -> Log:
        log = np.empty(self._library.log_length() - self._start, ALLOCATION)
        self._library.copy_log(self._start, len(log), log.ctypes.data)
        return log

    def last_failure(self) -> int:
        """When the allocator last ran out of memory, or -1."""
        return ctypes.c_int64.in_dll(self._library, "out_of_memory_at").value

    def pool_state(self, device: int, pool: tuple[int, int]) -> PoolState:
        """If the pool is older than the tracker, this also teaches the tracker what it has missed."""
        totals = self._library.pool_totals(device, *pool).contents
        if (device, pool) not in _older_pools:
            return PoolState(totals.reserved, 0)
        _older_pools.remove((device, pool))
        # A snapshot is the last resort: it is slow, and leaves a mark in the user's memory history if that is on.
        segments = [
            segment
            for segment in _torch.cuda.memory_snapshot()
            if segment["device"] == device and tuple(segment["segment_pool_id"]) == pool
        ]
        unseen = sum(
            block["requested_size"]
            for segment in segments
            for block in segment["blocks"]
            if block["state"] != "inactive" and self._library.adopt(block["address"], block["requested_size"])
        )
        totals.reserved = sum(segment["total_size"] for segment in segments)
        totals.in_use += unseen
        return PoolState(totals.reserved, unseen)


def _pools_with_memory() -> set[_DeviceAndPool]:
    by_device = [_torch._C._cuda_memoryStats(device) for device in range(torch.cuda.device_count())]
    if all(_BY_POOL in statistics for statistics in by_device):
        return {(device, pool) for device, statistics in enumerate(by_device) for pool in statistics[_BY_POOL]}
    # An older torch has no statistics per pool.
    return {(segment["device"], tuple(segment["segment_pool_id"])) for segment in _torch.cuda.memory_snapshot()}


@functools.cache
def _attached_library() -> ctypes.PyDLL | str:
    """The tracker, or why there can be none."""
    if torch.__version__ < "2.8.0.dev0":
        return "before torch 2.8 the allocator does not say which pool an allocation is in. Upgrade torch"
    try:
        library = native.load("allocator_log", "-O1", *(f"-I{path}" for path in _cuda_headers()), "-lc10_cuda", "-ldl")
    except native.CannotBuild as error:
        return f"{error}. It needs a C++ compiler, such as g++ or the one in CXX, and CUDA's headers (set CUDA_HOME)"
    number = ctypes.c_int64
    library.attach.restype = library.adopt.restype = ctypes.c_bool
    library.begin_capture.restype = library.log_length.restype = number
    library.copy_log.argtypes = (number, number, ctypes.c_void_p)
    library.adopt.argtypes = (number, number)
    library.pool_totals.argtypes, library.pool_totals.restype = (number,) * 3, ctypes.POINTER(_PoolTotals)
    if not library.attach():
        return "only torch's own caching allocator can be followed. Take `backend:` out of PYTORCH_CUDA_ALLOC_CONF"
    _older_pools.update(_pools_with_memory())
    return library


def _cuda_headers() -> list[Path]:
    """The allocator's header includes CUDA's. torch's wheel brings most of those, and Triton's wheel the rest."""
    patterns = ("nvidia/*/include/cuda_runtime_api.h", "triton/backends/nvidia/include/cuda.h")
    folders = [native.TORCH_FOLDER.parent, *map(Path, filter(None, sys.path))]
    in_wheels = [header.parent for pattern in patterns for folder in folders for header in folder.glob(pattern)]
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "include")
    return [*dict.fromkeys(in_wheels), toolkit]
