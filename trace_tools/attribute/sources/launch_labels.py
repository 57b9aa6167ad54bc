"""The label of a launch, as a replayed event can take it over: from an eager run, or from the capture itself."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from trace_tools.attribute.options import Backward, Options
from trace_tools.attribute.sources.stored import CallOfLaunch, EntryPath, EventLabel, LabelEntry
from trace_tools.attribute.timeline.launch_ranges import LaunchRanges, find_launch_ranges
from trace_tools.attribute.timeline.nesting import innermost
from trace_tools.attribute.timeline.ops import OpTree, describe_ops
from trace_tools.model.paths import Path, Paths, common_depth
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Ints


def launch_labels(trace: Trace, thread: Ints, time: Ints, options: Options) -> list[EventLabel]:
    """The label of each launch, given its thread and time."""
    forward, at_launch = ranges_both_ways(trace, thread, time, options)
    paths = _entry_paths(forward)
    launch_paths = paths if at_launch is forward else _entry_paths(at_launch)
    ops = OpTree(trace)
    op = innermost(ops.ops, thread, time)
    calls = (CallOfLaunch(ops, row, launch) if row >= 0 else None for launch, row in enumerate(op.tolist()))
    infos, backward = describe_ops(trace, op, thread, time), forward.backward.tolist()
    return list(map(EventLabel, paths, launch_paths, backward, infos, itertools.repeat(False), calls))


def ranges_both_ways(trace: Trace, thread: Ints, time: Ints, options: Options) -> tuple[LaunchRanges, LaunchRanges]:
    """The ranges around each launch, once for `--backward forward` and once for `--backward launch`.

    Nothing is hidden, because an annotated copy stores these labels and may be read with other options.
    """

    def find(backward: Backward) -> LaunchRanges:
        plain = Options(backward=backward, modules=options.modules is not False)
        return find_launch_ranges(trace, thread, time, Paths(), plain, is_hidden=lambda name: False)

    forward = find("forward")
    return forward, find("launch") if forward.backward.any() else forward


def _entry_paths(found: LaunchRanges) -> list[EntryPath]:
    entries = found.entries
    paths: list[EntryPath] = [()] * (len(entries.parent) + 1)  # the last is for entry -1
    for entry, (parent, range_, start) in enumerate(zip(entries.parent, entries.range, entries.start, strict=True)):
        paths[entry] = (*paths[parent], LabelEntry(range_.name, start, None, range_.work, range_.resumed))
    return [paths[entry] for entry in found.entry.tolist()]


def names(path: EntryPath) -> Path:
    return tuple(entry.name for entry in path)


def shared_names(paths: Sequence[EntryPath]) -> Path:
    """The names that every path begins with, leaving out the empty paths."""
    plain = {names(path) for path in paths if path} or {()}
    return min(plain)[: common_depth(min(plain), max(plain))]
