"""Memory as people read it: how much is reserved, what to do about it, which graphs matter, and whose their peak is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trace_tools.analyse.memory import MemoryData, MemoryOptions
from trace_tools.analyse.memory.results import BatchMemory, EagerMemory, GraphMemory, MemoryPool, MemoryRow
from trace_tools.analyse.sort_filter import children
from trace_tools.model.paths import ROOT, Path, join
from trace_tools.read.memory_events import CPU
from trace_tools.render.data import folded_stack
from trace_tools.render.document import Block, Document, Row, Style, Text, TextTable
from trace_tools.util.words import NO_LABEL, counted, memory_size, share

#: What fits on one screen: lines of the tables of pools and of graphs, trees, and labels in all trees together.
_LINES, _TREES, _LABELS = 8, 2, 18
#: The labels of one tree, where an option says which to show.
_LABELS_ASKED_FOR = 200
#: A tree that has to be cut leaves out labels with less than this share of every column.
_LEAST_SHARE = 0.005

#: The field that each heading shows. A tree leaves out the columns in which it has nothing.
_COLUMNS = {
    "At peak": "peak",
    "By backward": "peak_backward",
    "Put off": "peak_put_off",
    "Kept": "kept",
    "Grew": "grew",
    "Allocated": "allocated",
}
_MEANINGS = {
    "By backward": "the part of the peak that the label's backward pass allocated",
    "Put off": "the part that was freed, but held by record_stream",
    "Kept": "still alive at the end",
    "Grew": "newly reserved for it",
    "Allocated": "all allocations added up",
}


def memory_document(data: MemoryData, options: MemoryOptions, notes: Sequence[str] = ()) -> Document:
    captures = _captures(data)
    shown = _worth_a_tree(captures, options)
    most = _LABELS // max(len(shown) + (data.eager is not None), 1)
    document: Document = [[Text(data.simulated, "yellow")] if data.simulated else [], [*_headline(data)]]
    if data.findings:
        found = [Text(f"{finding.message} {finding.advice}", bullet=True) for finding in data.findings]
        document.append([Text("Findings", "bold"), *found])
    # Where each pool has one graph, a line for the graph says all.
    if 1 < len(data.pools) < sum(pool.graphs for pool in data.pools):
        document.append([_pool_table(data.pools, options)])
    if len(captures) > 1:
        document.append([_graph_table(captures, len(data.pools) > 1, options)])
    trees = [(_name(each), each) for each in shown] + ([("Allocated in the trace", data.eager)] if data.eager else [])
    hidden = 0
    for name, each in trees:
        rows = _largest(each.labels, options, most)
        hidden += len(each.labels) - len(rows)
        table = [_tree_table(each, rows, options)] if rows[ROOT].allocated_bytes else []
        document.append([Text(_peak_sentence(name, each), "bold"), *table])
    headings = {name for part in document for block in part if isinstance(block, TextTable) for name in block.headings}
    asides = [*(f"{name}: {meaning}." for name, meaning in _MEANINGS.items() if name in headings), *notes]
    if options.graph and not captures:
        asides.append("No graph has a name that matches.")
    if any(isinstance(each, BatchMemory) for each in captures):
        asides.append("For a batch size with several graphs, the peak is the highest one's and Kept the last one's.")
    if options.view.match and trees and all(len(each.labels) == 1 for _, each in trees):
        asides.append("No label matches. A pattern must match a whole name or path, as '*attn*' does.")
    if len(shown) < len(captures):
        asides.append("--graph PATTERN shows the labels of other graphs.")
    if hidden or (len(captures) > _LINES and not options.view.all_rows):
        asides.append("--all shows every row.")
    return [*document, [Text(" ".join(asides), "dim")]]


def _headline(data: MemoryData) -> Iterator[Text]:
    if pools := data.pools:
        graphs, reserved = sum(pool.graphs for pool in pools), sum(pool.reserved_bytes for pool in pools)
        peak, unused = sum(pool.peak_bytes for pool in pools), sum(pool.unused_bytes for pool in pools)
        verb = "reserves" if graphs == 1 else "reserve"
        devices = len({pool.device for pool in pools})
        where = counted(len(pools), "pool") + (f" on {devices} devices" if devices > 1 else "")
        yield Text(f"{counted(graphs, 'graph')} {verb} {memory_size(reserved)} in {where}.", "bold")
        if data.reserved_bytes < reserved:
            yield Text(f"Some pools were freed again: at most {memory_size(data.reserved_bytes)} was held at once.")
        subject = "At most {} of it is in use at once" if len(pools) == 1 else "The pools' peaks add up to {}"
        rest = f", which leaves {memory_size(unused)} ({share(unused, reserved, 0)}) unused" if unused else ""
        yield Text(f"{subject.format(memory_size(peak))}{rest}.")
        if other := sum(pool.other_bytes for pool in pools):
            cause = "a warm-up run in the pool, or a graph that is not recorded here"
            yield Text(f"{memory_size(other)} was reserved outside these captures, by {cause}.")
    if eager := data.eager:
        where = f"device {eager.device}, of {memory_size(eager.reserved_bytes)} reserved"
        if eager.device == CPU:
            where = "the CPU. It has no memory events of a GPU"
        yield Text(f"The trace peaks at {memory_size(eager.peak_bytes)} on {where}.", "bold")
        if before := eager.before_bytes:
            amount = f"{memory_size(before)} of that ({share(before, eager.peak_bytes, 0)})"
            yield Text(f"{amount} was allocated before the trace began, so it has no label and is in no row below.")


def _captures(data: MemoryData) -> list[GraphMemory]:
    """The graphs in order, with one entry for all the graphs of an engine's batch size."""
    captures: list[GraphMemory | None] = [*data.graphs]
    for batch in data.batches:
        if len(batch.graphs) > 1:
            captures[batch.graphs[0] : batch.graphs[-1] + 1] = [batch, *[None] * (len(batch.graphs) - 1)]
    return [each for each in captures if each is not None]


def _name(capture: GraphMemory) -> str:
    return f"{capture.name} ({len(capture.graphs)} graphs)" if isinstance(capture, BatchMemory) else capture.name


def _worth_a_tree(captures: list[GraphMemory], options: MemoryOptions) -> list[GraphMemory]:
    """Of many graphs, the one with the highest peak and the one that grew its pool most. Often they are the same."""
    if len(captures) <= _TREES or options.graph or options.view.all_rows:
        return captures
    highest = max(captures, key=lambda each: each.labels[ROOT].peak_bytes)
    costliest = max(captures, key=lambda each: (each.labels[ROOT].grew_bytes, each is highest))
    return [each for each in captures if each is highest or each is costliest]


def _kept_lines(weights: Sequence[tuple[int, ...]], options: MemoryOptions) -> set[int]:
    """The places of the heaviest lines of a table."""
    heaviest = sorted(range(len(weights)), key=weights.__getitem__, reverse=True)
    return set(heaviest if options.view.all_rows or len(weights) <= _LINES else heaviest[: _LINES - 1])


def _pool_table(pools: Sequence[MemoryPool], options: MemoryOptions) -> TextTable:
    def line(name: str, own: Sequence[MemoryPool], style: Style = "") -> Row:
        sums = (sum(getattr(pool, f"{field}_bytes") for pool in own) for field in ("reserved", "peak", "unused"))
        return Row(name, (f"{sum(pool.graphs for pool in own):,}", *map(_size, sums)), style=style)

    kept = _kept_lines([(pool.reserved_bytes,) for pool in pools], options)
    several_devices = len({pool.device for pool in pools}) > 1
    lines = [
        line(f"{pool.id} on device {pool.device}" if several_devices else str(pool.id), [pool])
        for pool in pools
        if pool.id in kept
    ]
    if rest := [pool for pool in pools if pool.id not in kept]:
        lines.append(line(f"… {len(rest):,} more", rest, "dim"))
    return TextTable(("Pool", "Graphs", "Reserved", "Peak", "Unused"), lines)


def _graph_table(captures: list[GraphMemory], with_pools: bool, options: MemoryOptions) -> TextTable:
    roots = [each.labels[ROOT] for each in captures]
    kept = _kept_lines([(root.grew_bytes, root.peak_bytes) for root in roots], options)
    lines = []
    for place in sorted(kept):
        capture, root = captures[place], roots[place]
        figures = map(_size, (root.grew_bytes, root.peak_bytes, root.kept_bytes, root.allocated_bytes))
        lines.append(Row(_name(capture), (*[str(capture.pool)] * with_pools, *figures)))
    if rest := [root for place, root in enumerate(roots) if place not in kept]:
        grew, peak = sum(root.grew_bytes for root in rest), max(root.peak_bytes for root in rest)
        cells = (*[""] * with_pools, _size(grew), f"≤ {memory_size(peak)}", "", "")
        lines.append(Row(f"… {len(rest):,} more", cells, style="dim"))
    headings = ("Graph, in order of capture", *["Pool"] * with_pools, "Grew", "Peak", "Kept", "Allocated")
    return TextTable(headings, lines, dispensable=("Allocated",))


def _peak_sentence(name: str, each: GraphMemory | EagerMemory) -> str:
    root = each.labels[ROOT]
    if not root.peak_bytes:
        return f"{name}: {'nothing that is alive at the peak' if root.allocated_bytes else 'no allocations'}."
    where = f", which is reached in {join(each.peak_path)}" if each.peak_path else ""
    return f"{name}: {memory_size(root.peak_bytes)} at the peak{where}."


def _largest(rows: Sequence[MemoryRow], options: MemoryOptions, most: int) -> Sequence[MemoryRow]:
    """A row weighs no more than its parent, so the heaviest rows are a tree again."""
    most = _LABELS_ASKED_FOR if options.view.cuts else most
    if options.view.all_rows or len(rows) <= most:
        return rows

    def weight(row: MemoryRow) -> int:
        if options.sort in ("peak", "name"):
            return max(row.peak_bytes, row.kept_bytes, row.grew_bytes)
        figure: int = getattr(row, f"{options.sort}_bytes")
        return figure

    least = 0 if options.view.cuts else _LEAST_SHARE * weight(rows[ROOT])
    below = children(rows)
    kept, lines = set(), 0
    for row in sorted(rows, key=lambda row: (-weight(row), len(row.path))):
        if lines >= most or weight(row) < least:
            break
        kept.add(row.path)
        lines += not _only_leads_on(row, below[row.path], options)
    return [row for row in rows if row.path in kept]


def _only_leads_on(row: MemoryRow, below: Sequence[MemoryRow], options: MemoryOptions) -> bool:
    """Whether all that the row holds is in its one child, so that the two can share a line."""
    is_same = len(below) == 1 and below[0].allocated_bytes == row.allocated_bytes
    return options.view.auto and bool(row.path) and is_same and not _is_folded(row)


def _is_folded(row: MemoryRow) -> bool:
    return row.instances > 1 and "*" in row.path[-1]


def _tree_table(each: GraphMemory | EagerMemory, rows: Sequence[MemoryRow], options: MemoryOptions) -> Block:
    root = rows[ROOT]
    columns = {name: field for name, field in _COLUMNS.items() if field == "peak" or getattr(root, f"{field}_bytes")}
    shown, all_below = children(rows), children(each.labels)

    def figures(of: Sequence[MemoryRow]) -> list[int]:
        return [sum(getattr(row, f"{field}_bytes") for row in of) for field in columns.values()]

    def line(name: str, values: Sequence[int], depth: int, path: Path, style: Style = "") -> Row:
        peak, *others = map(_size, values)
        cells = (peak, share(values[0], root.peak_bytes) if values[0] else "-", *others)
        return Row(name, cells, depth, style, full_name=join(path) or name)

    def rest_of(row: MemoryRow, less: Sequence[MemoryRow]) -> list[int]:
        return [whole - part for whole, part in zip(figures([row]), figures(less), strict=True)]

    def lines(row: MemoryRow, depth: int) -> Iterator[Row]:
        first = len(row.path) - 1
        while _only_leads_on(row, shown[row.path], options):
            (row,) = shown[row.path]
        if row.path:
            count = f" ×{row.instances}" if _is_folded(row) else ""
            named = line("/".join(row.path[first:]) + count, figures([row]), depth, row.path)
            yield named._replace(shorter_names=(f"…/{row.path[-1]}{count}",) if first < len(row.path) - 1 else ())
        else:
            yield line("(all)", figures([row]), depth, (), "bold")
        for child in shown[row.path]:
            yield from lines(child, depth + 1)
        left_out = [child for child in all_below[row.path] if child not in shown[row.path]]
        if left_out and shown[row.path]:
            name = f"… {len(left_out):,} more" if len(left_out) > 1 else left_out[0].path[-1]
            yield line(name, figures(left_out), depth + 1, (*row.path, name), "dim")
        own = rest_of(row, all_below[row.path])
        if not row.path and shown[()] and any(own):
            yield line("… others" if options.view.cuts else NO_LABEL, own, 1, (), "dim")

    headings = ("Label", "At peak", "Share", *list(columns)[1:])
    return TextTable(headings, list(lines(root, 0)), dispensable=("Share", "Allocated"))


def _size(size: int) -> str:
    return memory_size(size) if size else "-"


def memory_stacks(data: MemoryData, options: MemoryOptions) -> str:
    """`graph;a;b bytes` a line, for a flame graph of the figure that the rows are sorted by."""
    field = f"{'peak' if options.sort == 'name' else options.sort}_bytes"
    trees = [(graph.name, graph.labels) for graph in data.graphs]
    lines = []
    for name, rows in trees + ([("(eager)", data.eager.labels)] if data.eager else []):
        below = children(rows)
        for row in rows:
            if own := getattr(row, field) - sum(getattr(child, field) for child in below[row.path]):
                lines.append(f"{folded_stack((name, *row.path))} {own}")
    return "\n".join(lines)
