"""What the selected events of a file amount to, whichever tree they are shown in."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from trace_tools.analyse.compare.outliers import odd_one_out
from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.analyse.results import BlockKernel, BlockPattern, CategoryRow
from trace_tools.analyse.samples import divide
from trace_tools.attribute import NO_LAUNCH
from trace_tools.attribute.sources.match import LabelEvidence
from trace_tools.model.blocks import Position, pattern_of, proven
from trace_tools.model.kernel_names import brief_name, is_quantised
from trace_tools.model.paths import Path, Paths
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Bools, Ints, sum_by, windows

#: So many of the longest-running signatures are searched for a kernel that dominates.
_LONGEST = 200


class Overview(Struct, frozen=True):
    #: The names of the GPUs that ran the events, where the trace gives them.
    devices: tuple[str, ...]
    from_nsight: bool
    #: The libraries' NVTX domains whose ranges were not taken as labels.
    left_out_domains: tuple[str, ...]
    #: Whether it has `nn.Module` events that were not taken as labels.
    unused_modules: bool
    #: Whether graphlabel was labelling the program as it was recorded.
    recorded_with_labels: bool
    #: Whether backward kernels were put under their forward code.
    backward_under_forward: bool
    #: How many captures of a graph began in the trace.
    captures: int
    #: The time with any proven label, and the replayed time with one from inside its graph.
    labelled_ns: int
    labelled_in_graph_ns: int
    #: The number of events by the evidence for their label.
    sources: Counter[str]
    category_events: Counter[str]
    category_ns: Counter[str]
    #: By short name and category.
    kernel_ns: Counter[tuple[str, str]]
    #: The part of that in kernels whose names show types of 4 or 8 bits.
    quantised_ns: Counter[tuple[str, str]]
    #: By the letter of each pattern of inferred blocks.
    blocks: dict[str, PatternSums]

    @property
    def categories(self) -> tuple[CategoryRow, ...]:
        """The longest-running first."""
        rows = (CategoryRow(name, self.category_events[name], time) for name, time in self.category_ns.most_common())
        return tuple(row for row in rows if row.events)

    def is_mostly_quantised(self, category: str, kernel: str | None = None) -> bool:
        """Of a category, or of the kernels in it with one short name. Then lower precision is no advice."""
        keys = [key for key in self.kernel_ns if key[1] == category and kernel in (None, key[0])]
        return 2 * sum(self.quantised_ns[key] for key in keys) > sum(self.kernel_ns[key] for key in keys)


def overview(events: GroupedEvents) -> Overview:
    labelled, trace = events.labelled, events.labelled.trace
    names, category = events.table.category.values, events.table.category.codes
    of_signature = np.zeros(len(trace.signatures), np.int16)
    of_signature[trace.gpu.signature] = category
    count, time = selected_sums(events, trace.gpu.signature, len(trace.signatures))
    kernels: Counter[tuple[str, str]] = Counter()
    quantised: Counter[tuple[str, str]] = Counter()
    for number in np.argsort(-time, kind="stable")[: min(_LONGEST, np.count_nonzero(count))].tolist():
        name = trace.signatures[number].name
        key = brief_name(name), names[of_signature[number]]
        kernels[key] += int(time[number])
        if is_quantised(name):
            quantised[key] += int(time[number])
    count, time = selected_sums(events, category, len(names))
    by_lane, _ = selected_sums(events, trace.gpu.lane, len(trace.lanes))
    used = {trace.lanes[lane].device for lane in np.flatnonzero(by_lane)}
    by_evidence = selected_sums(events, labelled.evidence, len(LabelEvidence))[0].tolist()
    begin_capture = [number for number, name in enumerate(trace.names) if "StreamBeginCapture" in name]
    return Overview(
        devices=tuple(dict.fromkeys(device.name for device in trace.devices if device.id in used and device.name)),
        from_nsight=trace.from_nsight,
        left_out_domains=tuple(trace.left_out_domains),
        unused_modules=len(trace.cpu[Role.MODULE]) > 0 and not labelled.options.modules,
        recorded_with_labels=bool(len(trace.cpu[Role.LABEL]) or len(trace.cpu[Role.REPLAY]) or trace.graphs),
        backward_under_forward=labelled.options.backward == "forward",
        captures=int(np.isin(trace.calls.name, begin_capture).sum()) if begin_capture else 0,
        labelled_ns=_time(events, where=_has_label(labelled.paths)[labelled.path]),
        labelled_in_graph_ns=_time(events, where=labelled.from_graph),
        sources=Counter({kind.name.lower(): by_evidence[kind] for kind in LabelEvidence}),
        category_events=Counter(dict(zip(names, count.tolist(), strict=True))),
        category_ns=Counter(dict(zip(names, time.tolist(), strict=True))),
        kernel_ns=kernels,
        quantised_ns=quantised,
        blocks=pattern_sums(events) if labelled.blocks else {},
    )


def pooled(files: Sequence[Overview]) -> Overview:
    def added(field: str) -> Counter[Any]:
        total: Counter[Any] = Counter()
        for file in files:
            total.update(getattr(file, field))
        return total

    return Overview(
        devices=tuple(dict.fromkeys(name for file in files for name in file.devices)),
        from_nsight=all(file.from_nsight for file in files),
        left_out_domains=tuple(dict.fromkeys(name for file in files for name in file.left_out_domains)),
        unused_modules=any(file.unused_modules for file in files),
        recorded_with_labels=any(file.recorded_with_labels for file in files),
        backward_under_forward=any(file.backward_under_forward for file in files),
        captures=sum(file.captures for file in files),
        labelled_ns=sum(file.labelled_ns for file in files),
        labelled_in_graph_ns=sum(file.labelled_in_graph_ns for file in files),
        sources=added("sources"),
        category_events=added("category_events"),
        category_ns=added("category_ns"),
        kernel_ns=added("kernel_ns"),
        quantised_ns=added("quantised_ns"),
        blocks=pooled_patterns([file.blocks for file in files]),
    )


def _has_label(paths: Paths) -> Bools:
    """Whether each path has a proven label. Its first two parts tell, and a long trace has many blocks' paths."""
    tells = functools.cache(lambda start: proven(start) not in ((), (NO_LAUNCH,)))
    return np.array([tells(parts[: 2 if parts[:1] == (NO_LAUNCH,) else 1]) for parts in paths.parts], bool)


def _time(events: GroupedEvents, where: Bools) -> int:
    where = where if events.selected.events is None else where & events.selected.events
    return int(events.labelled.trace.gpu.duration.sum(where=where, dtype=np.int64))


class PatternSums(NamedTuple):
    """Of one pattern, over the selected events of one file or many."""

    #: The kind of engine step that it is found in, or "".
    step_kind: str
    #: By the path of each repetition.
    calls: Counter[Path]
    time: Counter[Path]
    #: By each position's path part.
    positions: dict[str, Position]
    position_events: Counter[str]
    position_time: Counter[str]

    @staticmethod
    def empty(step_kind: str) -> PatternSums:
        return PatternSums(step_kind, Counter(), Counter(), {}, Counter(), Counter())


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
        kind = selected.all_steps.kinds[step[first]] if labelled.steps.from_engine and step[first] >= 0 else ""
        pattern = sums.setdefault(pattern_of(parts[number][-1]) or "", PatternSums.empty(kind))
        pattern.calls[parts[number]], pattern.time[parts[number]] = int(calls), int(time_of_path[number])

    counts, times = selected_sums(events, blocks.position_of_event, len(blocks.positions))
    categories = _usual_categories(events)
    for number, ((letter, part), position) in enumerate(blocks.positions.items()):
        count, time = counts[number], times[number]
        if count and letter in sums:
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
        total = pooled.setdefault(letter, PatternSums.empty(sums.step_kind))
        total.positions.update(sums.positions | total.positions)
        for name in ("calls", "time", "position_events", "position_time"):
            getattr(total, name).update(getattr(sums, name))
    return pooled


def block_patterns(sums: dict[str, PatternSums]) -> tuple[BlockPattern, ...]:
    """The longest-running first."""
    return tuple(sorted(map(_row, sums, sums.values()), key=lambda row: -row.time_ns))


def _row(letter: str, sums: PatternSums) -> BlockPattern:
    events, time = sums.position_events, sums.position_time
    kernels = tuple(
        BlockKernel(
            part, *sums.positions[part][:-1], events[part], divide(time[part], events[part]), sums.positions[part].label
        )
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
        kernels=tuple(kernel for kernel in kernels if kernel.label is None),
        labelled_kernels=tuple([kernel for kernel in kernels if kernel.label is not None]),
    )


def selected_sums(events: GroupedEvents, key: Ints, length: int) -> tuple[Ints, Ints]:
    """The number and the time of the selected events with each key. Those with the key -1 count nowhere."""
    count, time = np.zeros((2, length + 1), np.int64)
    selected, duration = events.selected.events, events.labelled.trace.gpu.duration
    for rows in windows(len(key)):
        chosen = slice(None) if selected is None else selected[rows]
        keys = key[rows][chosen].astype(np.intp) + 1
        count += np.bincount(keys, minlength=length + 1)
        np.add.at(time, keys, duration[rows][chosen].astype(np.int64))
    return count[1:], time[1:]
