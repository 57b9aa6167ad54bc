"""The kernels of each pattern of inferred blocks, and how long they take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trace_tools.analyse.compare.outliers import odd_one_out
from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.analyse.overview.sums import selected_sums
from trace_tools.analyse.results import BlockKernel, BlockPattern
from trace_tools.analyse.samples import divide
from trace_tools.model.blocks import Position, pattern_of
from trace_tools.model.paths import Path
from trace_tools.util.arrays import sum_by


@dataclass
class PatternSums:
    """Of one pattern, over the selected events of one file or many."""

    #: The kind of engine step that it is found in, or "".
    step_kind: str = ""
    #: By the path of each repetition.
    calls: Counter[Path] = field(default_factory=Counter)
    time: Counter[Path] = field(default_factory=Counter)
    #: By each position's path part.
    positions: dict[str, Position] = field(default_factory=dict)
    position_events: Counter[str] = field(default_factory=Counter)
    position_time: Counter[str] = field(default_factory=Counter)


def pattern_sums(events: GroupedEvents) -> dict[str, PatternSums]:
    labelled, selected = events.labelled, events.selected
    blocks, parts = labelled.blocks, labelled.paths.parts
    # One selected event of each block that ran. The spare row at -1 takes the events of no block.
    event = np.full(len(blocks.path) + 1, -1)
    rows = np.arange(len(blocks.of_event)) if selected.events is None else np.flatnonzero(selected.events)
    event[blocks.of_event[rows]] = rows
    ran = np.flatnonzero(event[:-1] >= 0)
    step = selected.all_steps.of_launch[labelled.launches.of_events(event[ran])]

    sums: dict[str, PatternSums] = {}
    _, time_of_block = selected_sums(events, blocks.of_event, len(blocks.path))
    time_of_path = sum_by(blocks.path, time_of_block, len(parts))
    for number, first, calls in zip(*np.unique(blocks.path[ran], return_index=True, return_counts=True), strict=True):
        kind = selected.all_steps.kinds[step[first]] if selected.all_steps.kinds and step[first] >= 0 else ""
        pattern = sums.setdefault(pattern_of(parts[number][-1]) or "", PatternSums(kind))
        pattern.calls[parts[number]], pattern.time[parts[number]] = int(calls), int(time_of_path[number])

    counts, times = selected_sums(events, blocks.position_of_event, len(blocks.positions))
    categories = _usual_categories(events)
    for number, ((letter, part), position) in enumerate(blocks.positions.items()):
        count, time = counts[number], times[number]
        if count:
            sums[letter].positions[part] = position._replace(category=categories[number])
            sums[letter].position_events[part], sums[letter].position_time[part] = int(count), int(time)
    return sums


def _usual_categories(events: GroupedEvents) -> list[str]:
    """For each position in a block, the category that has most of its time."""
    blocks, category = events.labelled.blocks, events.table.category
    key = (blocks.position_of_event.astype(np.int32) + 1) * len(category.values) + category.codes
    cells = (len(blocks.positions) + 1, len(category.values))
    times = sum_by(key, events.labelled.trace.gpu.duration, cells[0] * cells[1]).reshape(cells)
    return [category.values[code] for code in times[1:].argmax(axis=1).tolist()]


def pooled_patterns(files: Sequence[dict[str, PatternSums]]) -> dict[str, PatternSums]:
    """Files are added up by the patterns' letters, which `with_common_letters` has made agree."""
    pooled: dict[str, PatternSums] = {}
    for letter, sums in (item for file in files for item in file.items()):
        total = pooled.setdefault(letter, PatternSums(sums.step_kind))
        total.positions = sums.positions | total.positions
        for name in ("calls", "time", "position_events", "position_time"):
            getattr(total, name).update(getattr(sums, name))
    return pooled


def block_patterns(sums: dict[str, PatternSums]) -> tuple[BlockPattern, ...]:
    """The longest-running first."""
    return tuple(sorted(map(_row, sums, sums.values()), key=lambda row: -row.time_ns))


def _row(letter: str, sums: PatternSums) -> BlockPattern:
    events, time = sums.position_events, sums.position_time
    kernels = tuple(
        BlockKernel(part, *sums.positions[part], events[part], divide(time[part], events[part]))
        for part in sorted(sums.positions)
    )
    return BlockPattern(
        pattern=letter,
        step_kind=sums.step_kind or None,
        repetitions=len({path[-1] for path in sums.calls}),
        calls=sums.calls.total(),
        time_ns=sums.time.total(),
        mean_ns=divide(sums.time.total(), sums.calls.total()),
        outlier=odd_one_out({path: (sums.time[path], calls) for path, calls in sums.calls.items()}),
        kernels=kernels,
    )
