"""What is left of a label when an event may be any of several launches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from trace_tools.model.op_info import OpInfo
from trace_tools.model.paths import Path, common_depth

from ...hiding import hidden_names
from ...options import Options
from ..storing import EntryPath, EventLabel

UNKNOWN = EventLabel(ambiguous=True)


def names(parts: EntryPath) -> Path:
    return tuple(part.name for part in parts)


def shared_names(paths: Iterable[EntryPath]) -> Path:
    """The names that every path begins with, leaving out the empty paths."""
    plain = {names(path) for path in paths if path} or {()}
    return min(plain)[: common_depth(min(plain), max(plain))]


class Merger:
    """Paths that differ only in hidden names, or in the kind of backward path that is not shown, do not disagree."""

    def __init__(self, options: Options) -> None:
        self._hidden = hidden_names(options)
        self._at_launch = options.backward == "launch"

    def merge(self, one: EventLabel, other: EventLabel) -> EventLabel:
        if one is other:
            return one
        path, differs = self._common(one.path, other.path)
        launch_path, launch_differs = self._common(one.launch_path, other.launch_path)
        backward = one.backward and other.backward
        if self._at_launch:
            path, differs = path if backward else launch_path, launch_differs
        op = one.op if one.op == other.op else OpInfo._make(_agreed(one.op, other.op))
        ambiguous = differs or one.ambiguous or other.ambiguous or one.backward != other.backward
        return EventLabel(path, launch_path, backward, op, ambiguous, one.call if _same_call(one, other) else None)

    def _common(self, one: EntryPath, other: EntryPath) -> tuple[EntryPath, bool]:
        if names(one) == names(other):
            return one, False
        one, other = (tuple(part for part in path if not self._hidden(part.name)) for path in (one, other))
        depth = common_depth(names(one), names(other))
        return one[:depth], depth < max(len(one), len(other))


def _same_call(one: EventLabel, other: EventLabel) -> bool:
    """Whether the two launches were made by equal calls, so that either one describes the event."""
    if one.call is None or other.call is None:
        return False
    return one.call.ops.describe(one.call.row) == other.call.ops.describe(other.call.row)


def _agreed(one: Iterable[object], other: Iterable[object]) -> Iterable[object]:
    return (ours if ours == theirs else None for ours, theirs in zip(one, other, strict=True))


def between(neighbours: Sequence[EventLabel]) -> EventLabel:
    """The label of an event that the lender lacks: the ranges that stayed open all through its neighbours."""
    path = neighbours[0].path
    for label in neighbours:
        for other in (label.path, label.launch_path):
            pairs = enumerate(zip(path, other, strict=False))
            path = path[: next((depth for depth, (a, b) in pairs if a != b), len(other))]
    return EventLabel(path, path, all(label.backward for label in neighbours), ambiguous=True)


def below(labels: Sequence[EventLabel], around: Path, around_launch: Path) -> list[EventLabel]:
    """Less the ranges that also surround the replay, and the lender's own ranges outside those."""
    paths = _below([label.path for label in labels], around)
    backward = [label.launch_path if label.backward else label.path for label in labels]
    triples = zip(labels, paths, _below(backward, around_launch), strict=True)
    return [label._replace(path=path, launch_path=launch_path) for label, path, launch_path in triples]


def _below(paths: list[EntryPath], around: Path) -> list[EntryPath]:
    if not around:
        return paths
    enclosing = len(shared_names(paths))

    def rest(path: EntryPath) -> EntryPath:
        cut = used = 0
        for depth, part in enumerate(path):
            if part.name in around[used:]:
                cut, used = depth + 1, around.index(part.name, used) + 1
            elif depth >= enclosing:
                break
        return path[cut:]

    return [rest(path) for path in paths]
