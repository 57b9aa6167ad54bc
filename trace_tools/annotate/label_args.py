"""The args that a GPU event gains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec import Raw

from trace_tools.annotate.events import ABSENT, members, to_json
from trace_tools.annotate.scene import RATE_KEYS, Amounts, Scene, ShownProcess, rate_args
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.options import hidden_names
from trace_tools.attribute.sources.match import Match, Scopes, Source
from trace_tools.attribute.timeline.nesting import innermost
from trace_tools.model import markers
from trace_tools.model.paths import ROOT, join
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Interner, Ints, groups, ints, take
from trace_tools.util.memo import Memo

KEYS = (
    *("label", "label_phase", "label_source", "label_op", "label_shapes", "label_dtypes", "label_line", "label_fused"),
    *(f"label_{key}" for key in RATE_KEYS),
)


class _Detail(NamedTuple):
    """What is known of an event besides its label."""

    op: str | None = None
    shapes: tuple[tuple[int, ...], ...] | None = None
    dtypes: tuple[str, ...] | None = None
    line: str | None = None
    fused: tuple[tuple[str, ...], ...] | None = None


class LabelArgs:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._of_process = [_ProcessArgs(process) for process in scene.processes]

    def openings(self, rows: Ints) -> list[bytes]:
        """For each of these GPU events, `{` and its new args, each followed by a comma; or nothing."""
        scene = self._scene
        if len(self._of_process) == 1:
            texts = self._of_process[0].openings(rows)
        else:
            texts = [b""] * len(rows)
            for process, indexes in groups(np.searchsorted(scene.first_row, rows, "right") - 1):
                own = self._of_process[process].openings(rows[indexes] - scene.first_row[process])
                for index, text in zip(indexes.tolist(), own, strict=True):
                    texts[index] = text
        for index, amounts in enumerate(scene.rates[rows].tolist() if scene.rates.size else ()):
            if args := {f"label_{key}": value for key, value in rate_args(Amounts(*amounts)).items()}:
                texts[index] = (texts[index] or b"{") + to_json(args)[1:-1] + b","
        return texts


class _ProcessArgs:
    """Many events share their args, so an event's detail, path, source and phase are packed into a cache's key."""

    def __init__(self, process: ShownProcess) -> None:
        self._process = process
        labelled = process.labelled
        self._hidden = hidden_names(labelled.options)
        details: Interner[_Detail] = Interner({_Detail(): 0})
        self._detail = _details(labelled, details)
        self._details = list(details)
        self._texts = Memo(self._text, 1 << 16)

    def openings(self, rows: Ints) -> list[bytes]:
        process, labelled = self._process, self._process.labelled
        key = self._detail[rows].astype(np.int64) * len(process.paths) + process.path[rows]
        key = (key * len(Source) + labelled.source[rows]) * 2 + labelled.backward[rows]
        return list(map(self._texts.__getitem__, key.tolist()))

    def _text(self, key: int) -> bytes:
        (rest, source), backward = divmod(key >> 1, len(Source)), key & 1
        number, path = divmod(rest, len(self._process.paths))
        parts, detail = self._process.paths.parts[path], self._details[number]
        args: dict[str, object] = {}
        if path != ROOT:
            phase = "backward" if backward else "forward"
            args = {"label": join(parts), "label_phase": phase, "label_source": Source(source).name.lower()}
        below = ([part for part in origin if not self._hidden(part)] for origin in detail.fused or ())
        extras = {
            "label_op": detail.op,
            # As text, since Perfetto would give every number of a list a row of its own.
            "label_shapes": ", ".join(str(list(shape)) for shape in detail.shapes or ()),
            "label_dtypes": ", ".join(detail.dtypes or ()),
            "label_line": detail.line,
            "label_fused": list(dict.fromkeys(join((*parts, *origin)) for origin in below)),
        }
        args.update((name, value) for name, value in extras.items() if value)
        return to_json(args)[:-1] + b"," if args else b""


def without_label_args(args: Raw) -> Raw:
    """The args as they were before they gained any."""
    if b'"label' not in (text := bytes(args)):
        return args
    rest = members(args)
    ours = {key: rest.pop(key) for key in KEYS if key in rest}
    if not ours:
        return args
    if not rest:
        return ABSENT
    opening = to_json(ours)[:-1] + b","
    return Raw(b"{" + text[len(opening) :] if text.startswith(opening) else to_json(rest))


def _details(labelled: LabelledTrace, details: Interner[_Detail]) -> Ints:
    trace, launches, replays = labelled.trace, labelled.launches, labelled.replays
    fused = trace.cpu[Role.FUSED]
    numbers = Memo(lambda name: details[_Detail(fused=markers.parse_fused(trace.names[name]))])
    of_marker = ints(numbers[name] for name in fused.name.tolist())
    marker = np.where(launches.is_replay, -1, innermost(fused, launches.thread, launches.time))
    detail = launches.per_event(take(of_marker, marker, 0).astype(np.int32))

    def of_nodes(scopes: Scopes) -> Ints:
        return details.numbers(_Detail(n.op, n.shapes, n.dtypes, n.source, n.fused) for n in scopes.graph.nodes)

    def of_events(match: Match) -> Ints | None:
        return take(table, match.node, 0) if (table := tables[match.scopes]).any() else None

    tables, columns = Memo(of_nodes), Memo(of_events, 1 << 14)
    for launch, match in zip(replays.launch.tolist(), replays.match, strict=True):
        if match and (column := columns[match]) is not None:
            detail[launches.rows(launch)] = column
    return detail
