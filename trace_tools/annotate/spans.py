"""The spans that show labels: one for each entry into a label, on each stream that it has work on."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from trace_tools.annotate.scene import EventRates, Scene, ShownProcess, chained, renumbered
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.sources.match import Match, Scopes, repeated_scopes, scope_paths
from trace_tools.model.paths import ROOT, Paths, join
from trace_tools.util.arrays import Bools, Ints, ints, run_starts, take, windows

# One tree of every entry into a label: the ranges around launches, each replay, and each scope of each replay.
#
# A label that is entered twice has two entries, and so two spans. Two replays of one graph inside the range `serve`:
#
#     0 serve
#     ├ 1 decode (replay 0) ─ 3 attention, 4 mlp
#     └ 2 decode (replay 1) ─ 5 attention, 6 mlp


class SpanTitle(NamedTuple):
    """What the spans of a label, or of a graph's replays, have in common."""

    name: str
    args: dict[str, object]
    meta: dict[str, Any] | None = None
    #: Whether forward and backward work share one span.
    undivided: bool = False


class EntryTree(NamedTuple):
    # A row per entry.
    parent: Ints
    depth: Ints
    #: Indexes `titles`.
    title: Ints
    titles: list[SpanTitle]
    #: The entries that are replays, in rising order, and the number that each has in its process.
    replays: Ints
    replay_number: Ints
    #: For each GPU event, its innermost entry, or -1.
    of_event: Ints
    #: The same for each band. A band's spans are entries outside the tree.
    bands: dict[str, Ints]


def find_entries(scene: Scene) -> EntryTree:
    trees = [_entries_of(process) for process in scene.processes]
    sizes = [len(tree.parent) for tree in trees]

    def band(name: str) -> Ints:
        return renumbered([tree.bands.get(name, np.full(len(tree.of_event), -1, np.int8)) for tree in trees], sizes)

    return EntryTree(
        parent=renumbered([tree.parent for tree in trees], sizes),
        depth=chained([tree.depth for tree in trees]),
        title=renumbered([tree.title for tree in trees], [len(tree.titles) for tree in trees]),
        titles=[title for tree in trees for title in tree.titles],
        replays=renumbered([tree.replays for tree in trees], sizes),
        replay_number=chained([tree.replay_number for tree in trees]),
        of_event=renumbered([tree.of_event for tree in trees], sizes),
        bands={name: band(name) for name in dict.fromkeys(name for tree in trees for name in tree.bands)},
    )


class _Titles:
    def __init__(self, paths: Paths) -> None:
        self.table: list[SpanTitle] = []
        self._paths = paths
        self._numbers: dict[tuple[object, ...], int] = {}

    def of_label(self, name: str, path: int, meta: dict[str, Any] | None) -> int:
        number = self._numbers.setdefault((name, path, id(meta)), len(self.table))
        if number == len(self.table):
            self.table.append(SpanTitle(name, {"path": join(self._paths.parts[path])}, meta))
        return number

    def of_replay(self, graph: str, partial: bool, meta: dict[str, Any] | None) -> int:
        number = self._numbers.setdefault((graph, None, id(meta), partial), len(self.table))
        if number == len(self.table):
            self.table.append(SpanTitle(graph, {"graph": graph} | ({"partial": True} if partial else {}), meta, True))
        return number


class _Rows:
    """The columns of the tree while it grows."""

    def __init__(self) -> None:
        self.count = 0
        self._parts: list[tuple[Ints, Ints, Ints]] = []

    def add(self, parent: Ints, depth: Ints, title: Ints) -> int:
        """Returns the first of the new entries."""
        self._parts.append((parent.astype(np.int32), depth.astype(np.int16), title.astype(np.int32)))
        self.count += len(parent)
        return self.count - len(parent)

    def columns(self) -> tuple[Ints, Ints, Ints]:
        parent, depth, title = map(np.concatenate, zip(*self._parts, strict=True))
        return parent, depth, title


def _entries_of(process: ShownProcess) -> EntryTree:
    labelled = process.labelled
    launches, replays, paths = labelled.launches, labelled.replays, labelled.paths
    ranges, range_of_launch = labelled.launch_ranges.entries, labelled.launch_ranges.entry
    titles, rows = _Titles(paths), _Rows()

    title = [titles.of_label(each.name, path, each.meta) for each, path in zip(ranges.range, ranges.path, strict=True)]
    rows.add(ints(ranges.parent), ints(len(paths.parts[path]) - 1 for path in ranges.path), ints(title))

    around = range_of_launch[replays.launch]
    prefixes = take(ints(ranges.path), around, ROOT).tolist()
    title = []
    for match, graph, partial in zip(replays.match, replays.graph.tolist(), replays.partial.tolist(), strict=True):
        meta = match.scopes.graph.meta if match and match.name is not None else None
        title.append(titles.of_replay(replays.names[graph], partial, meta))
    numbers = np.arange(len(replays))
    replay_entries = rows.add(around, ints(len(paths.parts[path]) for path in prefixes), ints(title)) + numbers

    innermost = range_of_launch.astype(np.int32)
    innermost[replays.launch] = replay_entries
    of_event = launches.per_event(innermost)
    _add_scopes(labelled, prefixes, replay_entries, titles, rows, of_event)

    bands = {}
    for name, band in process.bands.items():
        outside = np.full(len(band.title), -1)
        first = rows.add(outside, outside, band.title + len(titles.table))
        titles.table += [SpanTitle(text, args, None, True) for text, args in band.titles]
        bands[name] = np.where(band.of_event < 0, -1, band.of_event.astype(np.int32) + first)
    return EntryTree(*rows.columns(), titles.table, replay_entries, numbers, of_event, bands)


def _add_scopes(
    labelled: LabelledTrace, prefixes: list[int], replay_entries: Ints, titles: _Titles, rows: _Rows, of_event: Ints
) -> None:
    """Gives each replay a copy of its graph's tree of scopes, and moves its events in `of_event` down into that."""
    replays = labelled.replays
    alike: dict[tuple[Match, int], list[int]] = defaultdict(list)
    for number, (match, prefix) in enumerate(zip(replays.match, prefixes, strict=True)):
        if match:
            alike[match, prefix].append(number)
    trees: dict[tuple[Scopes, int], _ScopeTree] = {}
    for (match, prefix), numbers in alike.items():
        if (tree := trees.get((match.scopes, prefix))) is None:
            tree = trees[match.scopes, prefix] = _scope_tree(match.scopes, prefix, labelled.paths, titles)
        # Below, a row is a replay, and a column is a scope or an event of it.
        replay = replay_entries[numbers][:, None]
        first = rows.count + len(tree.parent) * np.arange(len(numbers))[:, None]
        parent = np.where(tree.parent < 0, replay, first + tree.parent)
        rows.add(parent.ravel(), np.tile(tree.depth, len(numbers)), np.tile(tree.title, len(numbers)))
        scope = tree.of_scope[match.scope]
        events = labelled.launches.first[replays.launch[numbers]][:, None] + np.arange(len(scope))
        of_event[events] = np.where(scope < 0, replay, first + scope)


class _ScopeTree(NamedTuple):
    """The scopes that a replay shows, numbered anew. -1 is the replay itself."""

    parent: Ints
    depth: Ints
    title: Ints
    of_scope: Ints


def _scope_tree(scopes: Scopes, prefix: int, paths: Paths, titles: _Titles) -> _ScopeTree:
    repeated = repeated_scopes(scopes, paths.parts[prefix])
    path = scope_paths(scopes, prefix, paths).tolist()
    of_scope = [-1] * len(path)
    parent, depth, title = [], [], []
    for index, scope in enumerate(scopes.graph.scopes):
        of_scope[index] = of_scope[scopes.parent[index]]
        if scopes.path[index] and index not in repeated:
            parent.append(of_scope[index])
            depth.append(len(paths.parts[path[index]]))
            title.append(titles.of_label(scope.name, path[index], scope.meta))
            of_scope[index] = len(parent) - 1
    return _ScopeTree(ints(parent), np.array(depth, np.int16), np.array(title, np.int32), ints(of_scope))


# Spans: the stretch of GPU time that each entry into a label covers on a stream, and the track that it fits on.
#
# They are built from the inside out. A span reaches from the first start to the last end of its pieces, which are its
# own GPU events and the spans one level below it.


class SpanLevel(NamedTuple):
    """The spans of one depth."""

    entry: Ints
    stream: Ints
    backward: Bools
    start: Ints
    end: Ints
    #: The number of its GPU events, their summed time, and their roofline figures.
    kernels: Ints
    time: Ints
    rates: EventRates
    #: A row of the level above. At the top, the stream.
    parent: Ints
    #: Which of its stream's span tracks it is on.
    track: Ints


class _Pieces(NamedTuple):
    entry: Ints
    stream: Ints
    backward: Bools
    start: Ints
    end: Ints
    number: Ints
    time: Ints
    rates: EventRates


def label_spans(scene: Scene, entries: EntryTree, stream: Ints, slack: int) -> list[SpanLevel]:
    """From the outermost level inwards. Times that a viewer may move by `slack` ns stay nested and apart."""
    depth = take(entries.depth, entries.of_event)
    levels: list[SpanLevel] = []
    for number in range(int(depth.max(initial=-1)), -1, -1):
        rows = np.flatnonzero(depth == number)
        pieces = _events(scene, rows, entries.of_event, stream)
        if levels:
            inner = levels[-1]
            place = (entries.parent[inner.entry], inner.stream, inner.backward, inner.start, inner.end + slack)
            spans = _Pieces(*place, inner.kernels, inner.time, inner.rates)
            pieces = _Pieces(*(np.concatenate(pair) for pair in zip(pieces, spans, strict=True)))
        level, span_of_piece = _gather(entries, pieces)
        if levels:
            levels[-1] = levels[-1]._replace(parent=span_of_piece[len(rows) :].copy())
        levels.append(level)
    levels.reverse()
    _choose_tracks(levels, slack)
    return levels


def band_spans(scene: Scene, entries: EntryTree, band: str, stream: Ints, slack: int) -> list[SpanLevel]:
    """One level, or none if the band holds no event."""
    rows = np.flatnonzero(entries.bands[band] >= 0)
    levels = [_gather(entries, _events(scene, rows, entries.bands[band], stream))[0]] if len(rows) else []
    _choose_tracks(levels, slack)
    return levels


def _events(scene: Scene, rows: Ints, entry: Ints, stream: Ints) -> _Pieces:
    start, time = scene.start[rows], scene.duration[rows].astype(np.int64)
    one = np.ones(len(rows), np.int32)
    return _Pieces(entry[rows], stream[rows], scene.backward[rows], start, start + time, one, time, scene.rates[rows])


def _gather(entries: EntryTree, pieces: _Pieces) -> tuple[SpanLevel, Ints]:
    """Makes one span of the pieces with the same entry, stream and phase. Also gives the span of each piece."""
    entry, stream, backward, start, end, count, time, rates = pieces
    key = (entry.astype(np.int64) * (int(stream.max()) + 1) + stream) * 2 + backward
    order = np.argsort(key, kind="stable")
    key = key[order]
    begins = run_starts(key)
    first = np.flatnonzero(begins)
    # These groups are the backward work of an entry and stream whose forward work is the group just before.
    second = np.flatnonzero(~run_starts(key[first] >> 1))
    del key  # annotating peaks in memory here, so no sorted column is kept
    if len(second):
        # Backward work keeps a span of its own, unless it runs in the midst of the label's forward work.
        low, high = np.minimum.reduceat(start[order], first), np.maximum.reduceat(end[order], first)
        amidst = (low[second - 1] <= low[second]) & (high[second] <= high[second - 1])
        undivided = np.array([title.undivided for title in entries.titles])[entries.title[entry[order[first[second]]]]]
        begins[first[second[amidst | undivided]]] = False
        first = np.flatnonzero(begins)
    span_of_piece = np.empty(len(order), np.int32)
    span_of_piece[order] = np.cumsum(begins, dtype=np.int32) - 1
    sample = order[first]
    level = SpanLevel(
        entry[sample],
        stream[sample],
        backward[sample],
        np.minimum.reduceat(start[order], first),
        np.maximum.reduceat(end[order], first),
        np.add.reduceat(count[order], first, dtype=np.int32),
        np.add.reduceat(time[order], first),
        np.add.reduceat(rates[order], first),
        parent=stream[sample],
        track=np.zeros(len(first), np.int32),
    )
    return level, span_of_piece


def _choose_tracks(levels: list[SpanLevel], slack: int) -> None:
    """A span lies under its parent. If it overlaps an earlier sibling, it takes all below it to another track."""
    if not levels:
        return
    moved = [np.flatnonzero(first_fit(level.parent, level.start, level.end + slack)) for level in levels]
    stream, start, end = (
        np.concatenate([getattr(level, name)[rows] for level, rows in zip(levels, moved, strict=True)])
        for name in ("stream", "start", "end")
    )
    tracks = np.split(first_fit(stream, start, end + slack) + 1, np.cumsum([len(rows) for rows in moved]))
    for number, level in enumerate(levels):
        if number:
            level.track[:] = levels[number - 1].track[level.parent]
        level.track[moved[number]] = tracks[number]


def first_fit(key: Ints, start: Ints, end: Ints) -> Ints:
    """Each interval's lane among those of its key: the lowest that is free when it starts. It holds at least 1 ns.

    For example, 0-10, 8-18 and 12-20 get the lanes 0, 1 and 0.
    """
    lane = np.zeros(len(key), np.int32)
    order = np.lexsort((start, key))
    key, start, end = key[order], start[order], end[order]
    np.maximum(end, start + 1, out=end)
    first = run_starts(key)
    # Most keys have no overlap at all, and only the others are walked through in Python.
    run = np.cumsum(first, dtype=np.int32)
    crowded = np.zeros(len(key) + 1, bool)
    crowded[run[1:][~first[1:] & (start[1:] < end[:-1])]] = True
    rows = np.flatnonzero(crowded[run])

    lane_0_free_at = 0
    # Heaps of the other lanes: those in use, by when they will be free, and those that are free again.
    busy: list[tuple[int, int]] = []
    idle: list[int] = []
    for window in windows(len(rows)):
        part = rows[window]
        lanes = []
        for is_first, begins, ends in zip(first[part].tolist(), start[part].tolist(), end[part].tolist(), strict=True):
            if is_first:
                lane_0_free_at, busy, idle = begins, [], []
            if begins >= lane_0_free_at:
                lane_0_free_at = ends
                lanes.append(0)
                continue
            while busy and busy[0][0] <= begins:
                heappush(idle, heappop(busy)[1])
            lanes.append(heappop(idle) if idle else len(busy) + 1)
            heappush(busy, (ends, lanes[-1]))
        lane[order[part]] = lanes
    return lane
