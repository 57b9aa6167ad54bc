"""Ways of capturing that waste memory. Each is reported only where the recorded figures show the waste."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_tools.analyse.memory.results import MemoryFinding, MemoryPool
from trace_tools.analyse.tree import fold_path
from trace_tools.model.allocations import WORKSPACE, owner_paths
from trace_tools.model.labelmap import CaptureMemory
from trace_tools.model.paths import Path, join
from trace_tools.util.words import counted, memory_size

#: Every pool reserves a few MiB more than it uses, as segments come in steps of 2 MiB. A finding must promise more than
#: that, and a share of the total that is worth changing a program for.
_LEAST_BYTES, _LEAST_SHARE = 8 << 20, 0.05


class MeasuredCapture(NamedTuple):
    name: str
    #: Indexes the result's pools.
    pool: int
    memory: CaptureMemory

    @property
    def grew(self) -> int:
        return sum(owner.grew for owner in self.memory.owners)

    @property
    def peak(self) -> int:
        return sum(owner.peak for owner in self.memory.owners)

    @property
    def peak_of_tensors(self) -> int:
        """Only a stream's first capture pays for a workspace, so that must not count where graphs are compared."""
        return sum(owner.peak for owner in self.memory.owners if owner.name != WORKSPACE)


def memory_findings(
    pools: Sequence[MemoryPool], captures: Sequence[MeasuredCapture], reserved: int
) -> tuple[MemoryFinding, ...]:
    """Largest first. `reserved` is the most that the pools held at one time."""
    in_pool: dict[int, list[MeasuredCapture]] = defaultdict(list)
    for capture in captures:
        in_pool[capture.pool].append(capture)
    found = [*_put_off_frees(captures)]
    if reserved == sum(pool.reserved_bytes for pool in pools):  # Else some pools never existed side by side.
        # Of a pool that also serves work which is not recorded, such as torch.compile's, we do not know what it keeps.
        known = [pool for pool in pools if not pool.other_bytes]
        for device in dict.fromkeys(pool.device for pool in known):
            found += _separate_pools([pool for pool in known if pool.device == device], in_pool)
    least = max(_LEAST_BYTES, _LEAST_SHARE * reserved)
    for pool in pools:
        if pool.unused_bytes >= least:
            found += (*_several_streams(pool, in_pool[pool.id]), *_small_to_large(pool, in_pool[pool.id]))
    return tuple(sorted((each for each in found if each.bytes >= least), key=lambda each: -each.bytes))


def _separate_pools(pools: list[MemoryPool], in_pool: dict[int, list[MeasuredCapture]]) -> Iterator[MemoryFinding]:
    """One pool would have to be as large as the largest of them, and hold all that their graphs keep alive."""
    reserved = [pool.reserved_bytes for pool in pools]
    kept = sum(owner.kept for pool in pools for capture in in_pool[pool.id] for owner in capture.memory.owners)
    saving = sum(reserved) - max(*reserved, kept)
    graphs = counted(sum(pool.graphs for pool in pools), "graph")
    yield MemoryFinding(
        "separate_pools",
        saving,
        f"{graphs} are in {len(pools)} pools, which cannot reuse each other's memory. One pool would save up to "
        f"{memory_size(saving)}.",
        "If they never run at the same time, and you are done with one's outputs before you replay another, capture "
        "them all with the same pool=torch.cuda.graph_pool_handle().",
    )


def _several_streams(pool: MemoryPool, captures: list[MeasuredCapture]) -> Iterator[MemoryFinding]:
    """The allocator reuses a block only for the stream that it was first allocated for."""
    streams = {capture.memory.stream for capture in captures}
    grew = sum(capture.grew for capture in captures if capture.memory.stream != captures[0].memory.stream)
    saving = min(grew, _beyond_the_largest(pool, captures))
    yield MemoryFinding(
        "several_streams",
        saving,
        f"The graphs of pool {pool.id} were captured on {len(streams)} streams, and a pool does not reuse one stream's "
        f"memory for another. The later streams grew it by {memory_size(grew)}, while {memory_size(pool.unused_bytes)} "
        "of it is never in use at once.",
        "Capture them all on one stream.",
    )


def _small_to_large(pool: MemoryPool, captures: list[MeasuredCapture]) -> Iterator[MemoryFinding]:
    """A small graph fits into the segments that a large one left, but not the other way round.

    Only graphs of the same code are compared, as a forward and a backward graph, or the pieces of a model, must be
    captured in the order in which they run.
    """
    alike: dict[object, list[MeasuredCapture]] = defaultdict(list)
    for capture in captures:
        alike[capture.memory.stream, _code_of(capture.memory)].append(capture)
    grew, examples = 0, []
    for series in alike.values():
        place = max(range(len(series)), key=lambda index: series[index].peak_of_tensors)
        if place and series[place].grew:
            grew += sum(capture.grew for capture in series[:place])
            examples.append((series[0], series[place]))
    if examples:
        first, largest = max(examples, key=lambda pair: pair[1].grew)
        saving = min(grew, _beyond_the_largest(pool, captures))
        yield MemoryFinding(
            "small_to_large",
            saving,
            f"{first.name} (peak {memory_size(first.peak)}) was captured before the larger {largest.name} "
            f"({memory_size(largest.peak)}), which then grew pool {pool.id} by {memory_size(largest.grew)} more. The "
            f"other order would save up to {memory_size(saving)}.",
            "Capture the largest graph first: smaller ones fit into the memory that it leaves.",
        )


def _beyond_the_largest(pool: MemoryPool, captures: list[MeasuredCapture]) -> int:
    """However its graphs are captured, a pool needs room for the largest."""
    return pool.reserved_bytes - max(capture.peak for capture in captures)


def _code_of(memory: CaptureMemory) -> tuple[frozenset[Path] | int, bool]:
    """What two captures of the same code have in common: their labels or, with none, their number of allocations.

    A backward graph has the labels of its forward graph, so the second item tells those two apart.
    """
    paths = frozenset(path for path in owner_paths(memory.owners) if path and path[-1] != WORKSPACE)
    return paths or memory.allocations, any(owner.peak_backward for owner in memory.owners)


def _put_off_frees(captures: Sequence[MeasuredCapture]) -> Iterator[MemoryFinding]:
    if not captures:
        return
    worst = max(captures, key=lambda capture: capture.peak - capture.memory.prompt_peak)
    put_off: dict[Path, int] = defaultdict(int)
    for path, owner in zip(owner_paths(worst.memory.owners), worst.memory.owners, strict=True):
        put_off[fold_path(path)] += owner.peak_put_off
    where = max(put_off, key=put_off.__getitem__)
    owners = f", {memory_size(put_off[where])} of it in {join(where)}" if where else ""
    yield MemoryFinding(
        "put_off_frees",
        worst.peak - worst.memory.prompt_peak,
        f"At the peak of {worst.name}, record_stream held on to {memory_size(sum(put_off.values()))} that was already "
        f"freed{owners}. The peak would otherwise be {memory_size(worst.memory.prompt_peak)}, not "
        f"{memory_size(worst.peak)}.",
        "During a capture such a free waits until the capture ends. In place of record_stream, keep the tensor until "
        "its own stream has waited for the other one.",
    )
