"""What is left of a label when an event may be any of several launches, or none."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from trace_tools.attribute.hiding import hidden_names
from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.launch_labels import names
from trace_tools.attribute.sources.storing import CallOfLaunch, EntryPath, EventLabel
from trace_tools.model.op_info import OpInfo
from trace_tools.model.paths import common_depth

UNKNOWN = EventLabel(ambiguous=True)


class LabelMerger:
    """`layer0/mlp` and `layer1/mlp` have nothing in common, and the result is ambiguous.

    With `--hide 'layer*'` both are plainly `mlp`. Nor does a difference count in the kind of backward path that is not
    shown.
    """

    def __init__(self, options: Options) -> None:
        self._is_hidden = hidden_names(options)
        self._at_launch = options.backward == "launch"

    def common(self, labels: Iterable[EventLabel]) -> EventLabel:
        return functools.reduce(self._merge, labels)

    def common_per_event(self, readings: Iterable[Sequence[EventLabel]]) -> list[EventLabel]:
        """Each reading has a label for every event of one replay."""
        return [self.common(labels) for labels in zip(*readings, strict=True)]

    def _merge(self, one: EventLabel, other: EventLabel) -> EventLabel:
        if one is other:
            return one
        path, differs = self._common_path(one.path, other.path)
        launch_path, launch_differs = self._common_path(one.launch_path, other.launch_path)
        backward = one.backward and other.backward
        if self._at_launch:
            path, differs = path if backward else launch_path, launch_differs
        op = one.op
        if op != other.op:
            op = OpInfo._make(ours if ours == theirs else None for ours, theirs in zip(op, other.op, strict=True))
        ambiguous = differs or one.ambiguous or other.ambiguous or one.backward != other.backward
        return EventLabel(path, launch_path, backward, op, ambiguous, _common_call(one.call, other.call))

    def _common_path(self, one: EntryPath, other: EntryPath) -> tuple[EntryPath, bool]:
        """The deepest common ancestor, and whether anything that is shown was lost."""
        if names(one) == names(other):
            return one, False
        one, other = (tuple(entry for entry in path if not self._is_hidden(entry.name)) for path in (one, other))
        depth = common_depth(names(one), names(other))
        return one[:depth], depth < max(len(one), len(other))


def _common_call(one: CallOfLaunch | None, other: CallOfLaunch | None) -> CallOfLaunch | None:
    """Of two calls of one op with equal arguments, either describes the event."""
    return one if one and other and one.ops.describe(one.row) == other.ops.describe(other.row) else None


def open_throughout(neighbours: Sequence[EventLabel]) -> EventLabel:
    """The label of an event that the reference lacks: the ranges that stayed open all through its neighbours."""
    path = neighbours[0].path
    for label in neighbours:
        for other in (label.path, label.launch_path):
            pairs = enumerate(zip(path, other, strict=False))
            path = path[: next((depth for depth, (ours, theirs) in pairs if ours != theirs), len(other))]
    return EventLabel(path, path, all(label.backward for label in neighbours), ambiguous=True)
