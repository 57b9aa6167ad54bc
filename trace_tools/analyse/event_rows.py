"""The table of events as users get it: the selected rows by start, under their public names, a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.events import Coded, event_table
from trace_tools.analyse.group_by import group_events
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.select import select
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.sources.match import LabelEvidence
from trace_tools.model.paths import join
from trace_tools.model.trace import TrackId
from trace_tools.util.arrays import Bools, Interner, Ints, ints, narrow, take, windows


class NumberColumn(NamedTuple):
    values: Ints
    is_null: Bools


class TextColumn(NamedTuple):
    """Each text occurs once in `texts`. A row has the index of its own, or -1 for null."""

    texts: list[str]
    codes: Ints


#: Some rows, by the names of their columns.
Rows = dict[str, NumberColumn | TextColumn]


def event_rows(labelled: LabelledTrace, options: MeasureOptions) -> Iterator[Rows]:
    """At least one piece, so that a trace without GPU events still has the columns."""
    trace, gpu, launches, replays = labelled.trace, labelled.trace.gpu, labelled.launches, labelled.replays
    table, selected = event_table(labelled, options.category), select(labelled, options.filter)
    grouped, _ = group_events(labelled, selected, options)
    order = np.argsort(gpu.start, kind="stable")
    if selected.events is not None:
        order = order[selected.events[order]]

    devices, streams = (ints(_number(getattr(lane, field)) for lane in trace.lanes) for field in ("device", "stream"))
    replay_of_launch = np.full(len(launches), -1, np.int32)
    replay_of_launch[replays.launch] = np.arange(len(replays))
    kinds = [signature.kind for signature in trace.signatures]
    sizes = ints(signature.bytes if signature.bytes > 0 else -1 for signature in trace.signatures)
    paths = list(map(join, grouped.paths.parts))
    evidence = [LabelEvidence(number).name.lower() for number in range(len(LabelEvidence))]
    shapes = [
        inputs and ", ".join(str(list(shape)) for shape in inputs.shapes) or None for inputs in table.inputs.values
    ]

    for window in windows(len(order)) if len(order) else [slice(0)]:
        rows = order[window]
        launch = launches.of_events(rows)
        call, step, replay = launches.call[launch], labelled.steps.of_launch[launch], replay_of_launch[launch]

        def text(column: Coded[str] | Coded[str | None], rows: Ints = rows) -> TextColumn:
            return _texts(column.values, column.codes[rows])

        yield {
            "rank": _numbers(np.full(len(rows), -1 if trace.rank is None else trace.rank)),
            "device": _numbers(devices[gpu.lane[rows]]),
            "stream": _numbers(streams[gpu.lane[rows]]),
            "step": NumberColumn(take(labelled.steps.number, step), (step < 0) | (labelled.steps.unit == "trace")),
            "graph": _texts(replays.names, take(replays.graph, replay)),
            "replay": _numbers(replay),
            # A time may be negative, as in a Nsight recording.
            "start_ns": NumberColumn(gpu.start[rows], np.zeros(len(rows), bool)),
            "time_ns": _numbers(gpu.duration[rows]),
            "wall_ns": _numbers(table.wall_time[rows]),
            "launch_ns": NumberColumn(take(trace.calls.start, call), call < 0),
            "kind": _texts(kinds, gpu.signature[rows]),
            "name": text(table.name),
            "category": text(table.category),
            "bytes": _numbers(sizes[gpu.signature[rows]]),
            "path": _texts(paths, grouped.path[rows]),
            "evidence": _texts(evidence, labelled.evidence[rows]),
            "phase": text(table.phase),
            "op": text(table.op),
            "shapes": _texts(shapes, table.inputs.codes[rows]),
            "line": text(table.line),
        }


def with_rank(rows: Rows, rank: int) -> Rows:
    """Among several traces, a rank's number is known only once all have been read."""
    return rows | {"rank": _numbers(np.full(len(rows["rank"][1]), rank))}


def _number(track: TrackId) -> int:
    return track if isinstance(track, int) and track < 1 << 63 else -1


def _numbers(values: Ints) -> NumberColumn:
    return NumberColumn(values, values < 0)


def _texts(values: Sequence[str | None], codes: Ints) -> TextColumn:
    """Keeps only the texts that these rows have. A code of -1 and a value of None are both null."""
    used, place = np.unique(codes, return_inverse=True)
    texts: Interner[str] = Interner()
    found = (values[code] if code >= 0 else None for code in used.tolist())
    renumbered = narrow(ints(-1 if text is None else texts[text] for text in found))
    return TextColumn(list(texts), renumbered[place])
