"""Tells graphs with equal kernels apart by the order in which they are launched, where that proves which is which.

A piecewise model replays `first, L, L, L, last`. Each `L` fits all three layers of the reference. But only one way of
giving each launch a location keeps them in order.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trace_tools.attribute.sources.borrowed.alignment import TooCostly
from trace_tools.attribute.sources.borrowed.fits import Fit
from trace_tools.attribute.sources.borrowed.locate import Location, labels_at
from trace_tools.attribute.sources.borrowed.sequences import LaunchSequence
from trace_tools.attribute.sources.contract import TraceToLabel
from trace_tools.attribute.sources.launch_labels import ranges_both_ways, shared_names
from trace_tools.attribute.sources.stored import EntryPath, EventLabel
from trace_tools.attribute.steps.marked import profiler_steps
from trace_tools.attribute.timeline.launch_ranges import LaunchRanges
from trace_tools.model.paths import ROOT, Path
from trace_tools.util.arrays import Interner, ints, take

_LONGEST_PASS = 4096

Locations = Sequence[Location]
#: For each capture, its file and its place among the captures of that file.
CaptureNumbers = Mapping[LaunchSequence, tuple[int, int]]


class _GraphLaunch(NamedTuple):
    #: Equal for replays of equal events with equal locations. Indexes the list of locations.
    kind: int
    #: 0 where unknown.
    graph_id: int
    #: The row of its `ProfilerStep`, or -1.
    step: int


def locations_by_order(subject: TraceToLabel, fits: Sequence[Fit], captures: CaptureNumbers) -> dict[int, Locations]:
    """For the replays of which the order says anything: the locations that it leaves."""
    trace, launches = subject.trace, subject.launches
    if not any(label.ambiguous for fit in fits for label in fit.labels):
        return {}
    kinds: Interner[Hashable] = Interner()
    locations: dict[int, Locations] = {}
    kind_of: dict[int, int] = {}
    for fit in fits:
        if fit.group.launched and fit.locations:
            kind = kinds[fit.group.signature.tobytes(), tuple((x.sequence, x.start, x.stop) for x in fit.locations)]
            locations.setdefault(kind, fit.locations)
            kind_of |= dict.fromkeys(fit.group.replays, kind)
    replays = sorted(kind_of, key=lambda launch: int(launches.time[launch]))
    steps = profiler_steps(trace, launches).of_launch[replays].tolist()
    graph_ids = trace.gpu.graph_id[launches.first[replays]].tolist()
    launched = list(map(_GraphLaunch, map(kind_of.__getitem__, replays), graph_ids, steps))
    left = _by_series(launched, locations, captures) | _by_graph_id(launched, locations, captures)
    return {replays[index]: kept for index, kept in left.items()}


def _by_series(
    launched: Sequence[_GraphLaunch], locations: Mapping[int, Locations], captures: CaptureNumbers
) -> dict[int, Locations]:
    """Narrows the locations of launches that are known to be of different graphs: those of one step, or of one pass."""
    is_captured = {kind: found[0].sequence.captured for kind, found in locations.items()}
    steps = defaultdict(list)
    for index, launch in enumerate(launched):
        if launch.step >= 0 and not is_captured[launch.kind]:
            steps[launch.step].append(index)
    left: dict[int, Locations] = {}
    solved: dict[tuple[int, ...], list[Locations]] = {}
    for series in (*steps.values(), *_passes([launch.kind for launch in launched])):
        ids = [launched[index].graph_id for index in series if launched[index].graph_id]
        kinds = tuple(launched[index].kind for index in series)
        if len(kinds) > 1 and len(set(ids)) == len(ids):
            if kinds not in solved:
                choices = [locations[kind] for kind in kinds]
                solved[kinds] = (
                    _consecutive_captures(choices, captures) if is_captured[kinds[0]] else _in_order(choices)
                )
            for index, kept in zip(series, solved[kinds], strict=False):
                left.setdefault(index, kept)
    return left


def _passes(kinds: Sequence[int]) -> Iterator[range]:
    """Stretches in which graphs repeat between a first and a last one that do not: one pass through a model.

    `A L L B A L L B` has two. `L L L L` has none, as it may be one graph four times.
    """
    comes_again_at = [len(kinds)] * len(kinds)
    seen_at: dict[int, int] = {}
    for index in reversed(range(len(kinds))):
        comes_again_at[index], seen_at[kinds[index]] = seen_at.get(kinds[index], len(kinds)), index
    start = 0
    while start < len(kinds):
        stretch = kinds[start : min(comes_again_at[start], start + _LONGEST_PASS)]
        counts = Counter(stretch)
        length = max(index for index, kind in enumerate(stretch) if counts[kind] == 1) + 1
        repeats = len(set(stretch[:length])) < length
        if repeats:
            yield range(start, start + length)
        # Where nothing repeats, no later start in the stretch has more to offer until its last few.
        start += length if repeats else max(1, length - 2)


def _consecutive_captures(choices: list[Locations], captures: CaptureNumbers) -> list[Locations]:
    """The locations that are part of a series of captures, one after the other, that fits all the launches."""
    numbered = [{captures[one.sequence]: one for one in found if one.sequence.captured} for found in choices]
    firsts = [
        (file, first)
        for file, first in numbered[0]
        if all((file, first + offset) in found for offset, found in enumerate(numbered))
    ]
    if not firsts:
        return []
    return [tuple(found[file, first + offset] for file, first in firsts) for offset, found in enumerate(numbered)]


def _in_order(choices: list[Locations]) -> list[Locations]:
    """The locations that leave room in their eager step for the launches before and after."""
    kept: list[list[Location]] = [[] for _ in choices]
    for sequence in dict.fromkeys(one.sequence for one in choices[0]):
        left = [[one for one in found if one.sequence is sequence] for found in choices]
        for index in range(1, len(left)):
            earliest = min((_certain_part(one)[1] for one in left[index - 1]), default=len(sequence) + 1)
            left[index] = [one for one in left[index] if _certain_part(one)[0] >= earliest]
        for index in reversed(range(len(left) - 1)):
            latest = max((_certain_part(one)[0] for one in left[index + 1]), default=-1)
            left[index] = [one for one in left[index] if _certain_part(one)[1] <= latest]
        for so_far, found in zip(kept, left, strict=True):
            so_far += found
    return [tuple(found) for found in kept] if kept[0] else []


def _certain_part(location: Location) -> tuple[int, int]:
    """The part of a location that is surely its own. The ends of an inexact one may reach into its neighbours."""
    margin = (location.stop - location.start) // 4 if location.cost else 0
    return location.start + margin, location.stop - margin


def _by_graph_id(
    launched: Sequence[_GraphLaunch], locations: Mapping[int, Locations], captures: CaptureNumbers
) -> dict[int, Locations]:
    """Pairs graphs with equal captures by their ids, if each of those captures has a graph that ran.

    CUDA numbers graphs as they are instantiated, so the lowest id belongs to the first capture.
    """
    ids_of_kind = defaultdict(set)
    for launch in launched:
        ids_of_kind[launch.kind].add(launch.graph_id)
    by_id: dict[tuple[int, int], Location] = {}
    for kind, ids in ids_of_kind.items():
        found = locations[kind]
        all_ran = 0 not in ids and len(ids) == len(found) > 1
        if all_ran and all(one.sequence.captured and not one.cost for one in found):
            in_order = sorted(found, key=lambda one: captures[one.sequence])
            if len({captures[one.sequence][0] for one in found}) == 1:
                by_id |= {(kind, graph_id): one for graph_id, one in zip(sorted(ids), in_order, strict=True)}
    keys = ((launch.kind, launch.graph_id) for launch in launched)
    return {index: (by_id[key],) for index, key in enumerate(keys) if key in by_id}


# The rest is about the ranges that are open around a replay's launch. They may tell which of several locations is the
# replay's own. And as they begin every path of the replay, the reference must not lend them a second time.


class RangesAround(NamedTuple):
    """The ranges around a replay that the reference has too, once for each choice of `--backward`."""

    path: Path
    launch_path: Path


def ranges_around(subject: TraceToLabel, replays: list[int], in_reference: set[str]) -> dict[int, RangesAround]:
    launches = subject.launches
    both = ranges_both_ways(subject.trace, launches.thread[replays], launches.time[replays], subject.options)

    def paths(found: LaunchRanges) -> list[Path]:
        kept = [tuple(name for name in path if name in in_reference) for path in found.entries.paths.parts]
        return [kept[path] for path in take(ints(found.entries.path), found.entry, ROOT).tolist()]

    return dict(zip(replays, map(RangesAround, *map(paths, both)), strict=True))


def narrowed_labels(fit: Fit, locations: Sequence[Location], around: Path) -> list[EventLabel]:
    """The labels from those of `locations` that lie in the most of the ranges around the replay.

    A graph of one layer fits every layer. Replayed inside the range `layer1`, it is that one.
    """
    shared = [len(one.sequence.open_over(one.start, one.stop).intersection(around)) for one in locations]
    most = max(shared, default=0)
    kept = [location for location, count in zip(locations, shared, strict=True) if count == most]
    if len(kept) == len(fit.locations):
        return fit.labels
    chosen = {(one.sequence, one.start) for one in kept}
    others = [one for one in fit.locations if (one.sequence, one.start) not in chosen]
    fit.aligner.budget.next_replay()
    try:
        fit.aligner.budget.spend(len(kept), 20 * len(others))
        return labels_at(fit.aligner, [_without_neighbours(others, location) for location in kept])
    except TooCostly:
        return fit.labels


def _without_neighbours(others: list[Location], location: Location) -> Location:
    """The location with a window that does not reach into `others`.

    A window normally takes in the like layers on either side, as the replay might have lost their records. But the
    ranges have shown that those layers are other replays' work.
    """
    start, stop = location.window
    if any(other.sequence is location.sequence and other.start < stop and start < other.stop for other in others):
        return location._replace(window=(location.start, location.stop), open_ended=False)
    return location


def without_ranges_around(labels: Sequence[EventLabel], around: RangesAround) -> list[EventLabel]:
    """The labels without the ranges that also surround the replay, and without the reference's ranges outside those.

    If the reference has `eager/step/model/mlp` and the replay runs in `serve/step`, what is left is `model/mlp`.
    """
    paths = _paths_below([label.path for label in labels], around.path)
    launch_paths = _paths_below(
        [label.launch_path if label.backward else label.path for label in labels], around.launch_path
    )
    both = zip(labels, paths, launch_paths, strict=True)
    return [label._replace(path=path, launch_path=launch_path) for label, path, launch_path in both]


def _paths_below(paths: list[EntryPath], around: Path) -> list[EntryPath]:
    if not around:
        return paths
    # Only a range that is open over the whole graph can be outside those that surround the replay.
    enclosing = len(shared_names(paths))

    def rest(path: EntryPath) -> EntryPath:
        cut = used = 0
        for depth, entry in enumerate(path):
            if entry.name in around[used:]:
                cut, used = depth + 1, around.index(entry.name, used) + 1
            elif depth >= enclosing:
                break
        return path[cut:]

    return [rest(path) for path in paths]
