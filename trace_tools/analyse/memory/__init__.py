"""Memory per pool, graph and label: from what captures recorded, and from the profiler's memory events."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trace_tools.analyse.choices import MemorySort
from trace_tools.analyse.memory.eager import EagerOwners
from trace_tools.analyse.memory.findings import MeasuredCapture, memory_findings
from trace_tools.analyse.memory.results import (
    BatchMemory,
    EagerMemory,
    GraphMemory,
    MemoryFinding,
    MemoryPool,
    MemoryRow,
)
from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.sort_filter import in_tree_order, narrowed
from trace_tools.analyse.tree import fold_path, unfold_sole
from trace_tools.model.allocations import owner_paths
from trace_tools.model.labelmap import Graph, MemoryOwner
from trace_tools.model.paths import Path, matcher
from trace_tools.model.warnings import MEMORY, READING, TraceWarning, notices
from trace_tools.util.text import natural

#: How the name of an engine's graph ends.
_BATCH = re.compile(r" \((batch \d+)\)$")


class MemoryOptions(NamedTuple):
    #: Patterns for the names of the graphs to give. The pools and the findings are always those of all graphs.
    graph: tuple[str, ...]
    device: int | None
    is_hidden: Callable[[str], bool]
    fold: bool
    sort: MemorySort
    view: ViewOptions


class MemoryData(Struct, frozen=True):
    """The fields of the memory JSON."""

    #: The most that the pools held at one time.
    reserved_bytes: int
    pools: tuple[MemoryPool, ...]
    graphs: tuple[GraphMemory, ...]
    batches: tuple[BatchMemory, ...]
    findings: tuple[MemoryFinding, ...]
    warnings: tuple[TraceWarning, ...]
    eager: EagerMemory | None
    simulated: str | None


def measure_memory(
    graphs: Sequence[Graph], eager: EagerOwners | None, options: MemoryOptions, warnings: Counter[str], note: str
) -> MemoryData:
    """`warnings` are those of reading the file, and `note` is what it says of itself."""
    captures = _recorded_captures(graphs, options.device)
    pools = _pools(captures)
    reserved = sum(pool.reserved_bytes for pool in pools)
    reserved = min(reserved, max((capture.memory.all_pools_reserved for capture in captures), default=0))
    if captures:
        warnings = warnings + Counter(memory_not_recorded=sum(not each.memory and not each.pinned for each in graphs))
    if eager is not None:
        warnings = warnings + Counter(memory_events_missing=eager.gaps)

    handles = dict.fromkeys(capture.memory.stream for capture in captures)
    streams = {handle: number for number, handle in enumerate(handles)}
    is_wanted = matcher(options.graph or ("*",))
    results: list[GraphMemory] = []
    batches = []
    for (batch, pool), run in itertools.groupby(captures, lambda capture: (_batch_of(capture), capture.pool)):
        wanted = [capture for capture in run if is_wanted(capture.name) or (batch and is_wanted(batch))]
        first = len(results)
        for capture in wanted:
            memory = capture.memory
            tree = _tree(memory.owners, memory.peak_owner, options)
            results.append(GraphMemory(capture.name, pool, streams[memory.stream], *tree))
        if batch and wanted:
            members = tuple(range(first, len(results)))
            tree = _tree(*_as_one_capture(wanted), options)
            batches.append(BatchMemory(batch, pool, results[first].stream, *tree, members))
    return MemoryData(
        reserved_bytes=reserved,
        pools=pools,
        graphs=tuple(results),
        batches=tuple(batches),
        findings=memory_findings(pools, captures, reserved),
        warnings=notices(warnings, READING | MEMORY),
        eager=None if eager is None else _eager_memory(eager, options),
        simulated=note or None,
    )


def _recorded_captures(graphs: Iterable[Graph], device: int | None) -> list[MeasuredCapture]:
    """In the order of capture. A file may hold one capture twice: with its nodes, and for its memory alone."""
    by_order = {graph.memory.order: (graph.name, graph.memory) for graph in graphs if graph.memory is not None}
    pools: dict[object, int] = {}
    return [
        MeasuredCapture(name, pools.setdefault((memory.device, memory.pool), len(pools)), memory)
        for _, (name, memory) in sorted(by_order.items())
        if device in (None, memory.device)
    ]


def _pools(captures: Sequence[MeasuredCapture]) -> tuple[MemoryPool, ...]:
    in_pool = defaultdict(list)
    for capture in captures:
        in_pool[capture.pool].append(capture)
    pools = []
    for number, own in in_pool.items():
        reserved = max(capture.memory.pool_reserved for capture in own)
        peak = max(capture.memory.pool_peak for capture in own)
        other = max(reserved - sum(capture.grew for capture in own), 0)
        memory = own[0].memory
        pools.append(MemoryPool(number, memory.device, memory.pool, len(own), reserved, peak, reserved - peak, other))
    return tuple(pools)


def _batch_of(capture: MeasuredCapture) -> str | None:
    found = _BATCH.search(capture.name)
    return found[1] if found else None


def _as_one_capture(pieces: Sequence[MeasuredCapture]) -> tuple[list[MemoryOwner], int]:
    """The owners of graphs that run one after the other, and the owner at their peak.

    What they allocated and what they grew the pool by add up. The peak is that of the piece with the highest, and what
    is kept is what the last piece keeps, as the others' outputs are only the next piece's inputs.
    """
    highest = max(pieces, key=lambda piece: piece.peak)
    owners: list[MemoryOwner] = []
    peak_owner = 0
    for piece in pieces:
        offset = len(owners)
        if piece is highest:
            peak_owner = offset + piece.memory.peak_owner
        for owner in piece.memory.owners:
            if piece is not highest:
                owner = replace(owner, peak=0, peak_backward=0, peak_put_off=0)
            parent = None if owner.parent is None else offset + owner.parent
            owners.append(replace(owner, parent=parent, kept=owner.kept if piece is pieces[-1] else 0))
    return owners, peak_owner


def _eager_memory(eager: EagerOwners, options: MemoryOptions) -> EagerMemory:
    peak_path, rows = _tree(eager.owners, eager.peak_owner, options)
    before = max(eager.peak - rows[0].peak_bytes, 0)
    return EagerMemory(eager.device, eager.peak, eager.reserved, before, peak_path, rows)


def _tree(owners: Sequence[MemoryOwner], peak_owner: int, options: MemoryOptions) -> tuple[Path, tuple[MemoryRow, ...]]:
    """The path at the peak, and the rows in the order in which they are shown."""
    paths = [tuple(itertools.filterfalse(options.is_hidden, path)) for path in owner_paths(owners)]
    rows = narrowed([*_rows(owners, paths, options)], options.view)

    def key(row: MemoryRow) -> tuple[Any, ...]:
        name = tuple(map(natural, row.path[-1:]))
        if options.sort == "name":
            return name
        figures = (getattr(row, f"{options.sort}_bytes"), row.peak_bytes, row.grew_bytes, row.allocated_bytes)
        return *(-figure for figure in figures), name

    return paths[peak_owner], tuple(in_tree_order(rows, key, options.view.top))


def _rows(owners: Sequence[MemoryOwner], paths: Sequence[Path], options: MemoryOptions) -> Iterator[MemoryRow]:
    """The root, and then a row for each path with an allocation at or below it."""
    sums: dict[Path, list[int]] = defaultdict(lambda: [0] * 6, {(): [0] * 6})
    instances: dict[Path, set[Path]] = defaultdict(set, {(): {()}})
    for owner, path in zip(owners, paths, strict=True):
        if owner.allocated:
            own = (owner.allocated, owner.peak, owner.kept, owner.grew, owner.peak_backward, owner.peak_put_off)
            shown = fold_path(path) if options.fold else path
            for depth in range(len(path) + 1):
                sums[shown[:depth]] = [total + part for total, part in zip(sums[shown[:depth]], own, strict=True)]
                instances[shown[:depth]].add(path[:depth])
    # People are shown no star in a name that stands for only one.
    names = {path: {each[-1] for each in merged} for path, merged in instances.items() if path and options.view.auto}
    sole_names = {path: min(found) for path, found in names.items() if len(found) == 1}
    for path, (allocated, peak, kept, grew, backward, put_off) in sums.items():
        yield MemoryRow(
            unfold_sole(path, sole_names), allocated, peak, kept, grew, backward, put_off, len(instances[path])
        )
