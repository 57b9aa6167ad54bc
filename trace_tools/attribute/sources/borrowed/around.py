"""The ranges around a replay: they may tell which location is its own, and must not appear twice in its paths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trace_tools.attribute.sources.borrowed.alignment import TooCostly
from trace_tools.attribute.sources.borrowed.fits import Fit
from trace_tools.attribute.sources.borrowed.locate import Location, labels_at
from trace_tools.attribute.sources.contract import Evidence
from trace_tools.attribute.sources.launch_labels import ranges_both_ways, shared_names
from trace_tools.attribute.sources.stored import EntryPath, EventLabel
from trace_tools.attribute.timeline.launch_ranges import LaunchRanges
from trace_tools.model.paths import ROOT, Path
from trace_tools.util.arrays import ints, take


class RangesAround(NamedTuple):
    """Those that the reference has too, for each of the two ways of placing backward work."""

    path: Path
    launch_path: Path


def ranges_around(evidence: Evidence, replays: list[int], in_reference: set[str]) -> dict[int, RangesAround]:
    launches = evidence.launches
    both = ranges_both_ways(evidence.trace, launches.thread[replays], launches.time[replays], evidence.options)

    def paths(found: LaunchRanges) -> list[Path]:
        kept = [tuple(name for name in path if name in in_reference) for path in found.entries.paths.parts]
        return [kept[path] for path in take(ints(found.entries.path), found.entry, ROOT).tolist()]

    return dict(zip(replays, map(RangesAround, *map(paths, both)), strict=True))


def narrowed_labels(fit: Fit, locations: Sequence[Location], around: Path) -> list[EventLabel]:
    """The labels from those of `locations` that lie in the most of the ranges around the replay.

    A graph of one layer fits every layer. Replayed inside the range `layer1`, it is that one.
    """
    shared = [len(set(location.enclosing).intersection(around)) for location in locations]
    most = max(shared, default=0)
    kept = [location for location, count in zip(locations, shared, strict=True) if count == most]
    if len(kept) == len(fit.locations):
        return fit.labels
    chosen = {(one.sequence, one.start) for one in kept}
    others = [one for one in fit.locations if (one.sequence, one.start) not in chosen]
    fit.aligner.budget.next_replay()
    try:
        fit.aligner.budget.spend(len(kept), 20 * len(others))
        return labels_at(fit.aligner, [_clear_of(others, location) for location in kept])
    except TooCostly:
        return fit.labels


def _clear_of(others: list[Location], location: Location) -> Location:
    """Where the repetitions on either side are other replays' work, this one cannot have lost them."""
    start, stop = location.window
    if any(other.sequence is location.sequence and other.start < stop and start < other.stop for other in others):
        return replace(location, window=(location.start, location.stop), open_ended=False)
    return location


def below(labels: Sequence[EventLabel], around: RangesAround) -> list[EventLabel]:
    """Less the ranges that also surround the replay, and the reference's own ranges outside those.

    If the reference has `eager/step/model/mlp` and the replay runs in `serve/step`, what is left is `model/mlp`.
    """
    paths = _below([label.path for label in labels], around.path)
    launch_paths = _below([label.launch_path if label.backward else label.path for label in labels], around.launch_path)
    both = zip(labels, paths, launch_paths, strict=True)
    return [label._replace(path=path, launch_path=launch_path) for label, path, launch_path in both]


def _below(paths: list[EntryPath], around: Path) -> list[EntryPath]:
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
