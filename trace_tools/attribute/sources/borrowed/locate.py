"""Where in the reference's sequences a replay fits. Each function may raise `TooCostly`."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trace_tools.attribute.sources.borrowed.alignment import EDIT, AlignmentBudget, StretchFit, nearest_stretches
from trace_tools.attribute.sources.borrowed.lend import UNKNOWN, Aligner
from trace_tools.attribute.sources.borrowed.sequences import CaptureIndex, EagerSequences, LaunchSequence
from trace_tools.attribute.sources.stored import EventLabel
from trace_tools.util.arrays import Ints


class Location(NamedTuple):
    """The launches `start` to `stop` of `sequence` may be those of a replay."""

    sequence: LaunchSequence
    start: int
    stop: int
    #: 0 where the names agree one for one; else `EDIT` for each difference, roughly.
    cost: int
    #: The launches that its events may be, had it lost records: these and perhaps more. See `with_repeats`.
    window: tuple[int, int]
    #: How many events have another grid or size than their launch.
    reshaped: int = 0
    #: Whether the replay lacks launches inside the window, so that it may lack more around it.
    open_ended: bool = False


def labels_at(aligner: Aligner, locations: Sequence[Location]) -> list[EventLabel]:
    """What all the locations agree on, for each event."""
    windows = dict.fromkeys((one.sequence, *one.window) for one in locations)
    open_ended = dict.fromkeys((one.sequence, *one.window) for one in locations if one.open_ended)
    windows |= dict.fromkeys((window[0], *with_margins(*window)) for window in open_ended)
    stretches = (sequence.stretch(start, stop) for sequence, start, stop in windows)
    loans = map(aligner.loan, {stretch.content: stretch for stretch in stretches}.values())
    return aligner.merger.common_per_event([loan.labels if loan else [UNKNOWN] * len(aligner.group) for loan in loans])


def in_captures(aligner: Aligner, index: CaptureIndex, among_first: int | None = None) -> list[Location]:
    """The captures of which the replay shows every launch. If there are none, those of which it shows over half."""
    alike = index.with_kernels(aligner.group.kernels, among_first)
    if exact := [location for location in _whole_captures(aligner, alike) if not location.cost]:
        return _best_by_shape(exact)
    size = len(aligner.group)
    near = (one for one in index.captures[:among_first] if size - aligner.allowed_edits <= len(one) < 2 * size)
    return _best_by_shape(list(_whole_captures(aligner, (one for one in near if _has_the_kernels(aligner, one)))))


def _whole_captures(aligner: Aligner, captures: Iterable[LaunchSequence]) -> Iterator[Location]:
    for capture in captures:
        if loan := aligner.loan(capture):
            lacking = len(capture) - len(aligner.group) + loan.unmatched
            # Lost records can explain any number of launches with no event, but not an event with no launch.
            if not loan.unmatched or max(loan.unmatched, lacking) <= aligner.allowed_edits:
                cost = EDIT * (loan.unmatched + lacking)
                yield Location(capture, 0, len(capture), cost, (0, len(capture)), loan.reshaped)


def in_eager(aligner: Aligner, eager: EagerSequences) -> list[Location]:
    """The stretches of eager launches that equal the replay. If there are none, the nearest ones."""
    levels = [eager.periods, eager.steps]
    if len(aligner.group) > max(map(len, eager.steps), default=0):
        levels.append(eager.whole)
    # A step with no repetition is its own period, and is searched only once.
    exact_in = functools.cache(functools.partial(_exact_stretches, aligner))
    near_in = functools.cache(functools.partial(_near_stretches, aligner))
    for level in levels:
        if found := [(sequence, stretch) for sequence in level for stretch in exact_in(sequence)]:
            return _locations(aligner, found)
    by_level = ([(sequence, stretch) for sequence in level for stretch in near_in(sequence)] for level in levels)
    found = min(filter(None, by_level), key=_least_cost, default=[])
    good_enough = _least_cost(found) + EDIT
    return _locations(aligner, [(sequence, stretch) for sequence, stretch in found if stretch.cost <= good_enough])


def _least_cost(found: list[tuple[LaunchSequence, StretchFit]]) -> int:
    return min((stretch.cost for _, stretch in found), default=0)


def _has_the_kernels(aligner: Aligner, sequence: LaunchSequence) -> bool:
    """A quick test, in any order, that rules most sequences out."""
    aligner.budget.spend(1)
    return sequence.nameless or (aligner.group.name_counts - sequence.name_counts).total() <= aligner.allowed_edits


def _exact_stretches(aligner: Aligner, sequence: LaunchSequence) -> list[StretchFit]:
    """The stretches with the replay's kernels in its order. If there are none, parallel branches may have any order."""
    if not _has_the_kernels(aligner, sequence):
        return []
    size, names = len(aligner.group), aligner.group.kernels.name
    starts = list(_occurrences(aligner, sequence))
    if not starts and len(sequence) >= size and aligner.may_be_reordered(sequence):
        aligner.budget.spend(4, len(sequence))
        sums = np.cumsum(np.append(np.uint64(0), _hashes(sequence.kernels.name)))
        same_names = np.flatnonzero(sums[size:] - sums[:-size] == _hashes(names).sum()).tolist()
        starts = [start for start in same_names if aligner.may_be_reordered(sequence.stretch(start, start + size))]
    return [StretchFit(0, start, start + size) for start in starts]


def _occurrences(aligner: Aligner, sequence: LaunchSequence) -> Iterator[int]:
    wanted = aligner.group.kernels.name.astype(np.int32).tobytes()
    at = sequence.name_bytes.find(wanted)
    while at >= 0:
        aligner.budget.spend(1, len(wanted))
        if at % 4 == 0:
            yield at // 4
        at = sequence.name_bytes.find(wanted, at + 1)


def _hashes(names: Ints) -> NDArray[np.uint64]:
    """Sums of these are equal for the same names in any order, and all but never otherwise."""
    mixed: NDArray[np.uint64] = (names.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(29)
    return mixed


def _near_stretches(aligner: Aligner, sequence: LaunchSequence) -> list[StretchFit]:
    if not _has_the_kernels(aligner, sequence):
        return []
    group, allowed = aligner.group, aligner.allowed_edits
    found = nearest_stretches(group.kernels.name, sequence.kernels.name, EDIT * (allowed + 1) - 1, aligner.budget)
    if aligner.may_be_reordered(sequence):  # then another order is no difference
        ours, theirs = group.name_counts, sequence.name_counts
        if (edits := max((ours - theirs).total(), (theirs - ours).total())) <= allowed:
            found.append(StretchFit(EDIT * edits, 0, len(sequence)))
    return [stretch for stretch in found if stretch.stop - stretch.start < 2 * len(group)]


def _locations(aligner: Aligner, stretches: list[tuple[LaunchSequence, StretchFit]]) -> list[Location]:
    found = []
    for sequence, (cost, start, stop) in sorted(stretches, key=lambda pair: pair[1].start):
        if loan := aligner.loan(sequence.stretch(start, stop)):
            found.append(Location(sequence, start, stop, cost, (start, stop), loan.reshaped))
    found = [
        one._replace(window=with_repeats(one.sequence, one.start, one.stop, aligner.budget))
        for one in _best_by_shape(found)
    ]
    return _with_shared_windows(found) if any(one.cost for one in found) else found


def _best_by_shape(locations: list[Location]) -> list[Location]:
    """If launch shapes all agree at one of the best locations, drops the locations at which they do not."""
    best = min((one.cost for one in locations), default=0)
    if any(not one.reshaped and one.cost == best for one in locations):
        return [one for one in locations if not one.reshaped]
    return locations


def _with_shared_windows(locations: list[Location]) -> list[Location]:
    """Inexact locations that mostly overlap are readings of one stretch, and share a window that holds them all."""
    pools: dict[LaunchSequence, list[tuple[int, int, list[Location]]]] = defaultdict(list)
    for location in sorted(locations, key=lambda one: one.window):
        (start, stop), earlier = location.window, pools[location.sequence]
        members: list[Location] = []
        if earlier and 2 * (earlier[-1][1] - start) > stop - start:
            start, earlier_stop, members = earlier.pop()
            stop = max(stop, earlier_stop)
        members.append(location)
        earlier.append((start, stop, members))
    return [
        location._replace(window=(start, stop), open_ended=True)
        for of_sequence in pools.values()
        for start, stop, members in of_sequence
        for location in members
    ]


# How far beyond the stretch that fits best a replay's true launches may lie, if it lost records.


#: So many names are compared for all periods at once, which rules out nearly all of them cheaply.
_FIRST_LOOK = 16


def with_repeats(sequence: LaunchSequence, start: int, stop: int, budget: AlignmentBudget) -> tuple[int, int]:
    """Widens the stretch from `start` to `stop` by the repetitions that go on past either end.

    The events `embed L L` equal the start of `embed L L L head`. But they may as well have lost the first layer or the
    second as the third, so their window is `embed L L L`.
    """
    size, names, labels = stop - start, sequence.kernels.name, sequence.label_number
    budget.spend(40, size // 8)
    before = _repeats_before(names, labels, start, size, budget)
    after = _repeats_before(names[::-1], labels[::-1], len(sequence) - stop, size, budget)
    return start - before, stop + after


def with_margins(sequence: LaunchSequence, start: int, stop: int) -> tuple[int, int]:
    """Widens a stretch by its own length on either side. It stops at another step, where the labels come again."""
    size, names, labels = stop - start, sequence.kernels.name, sequence.label_number
    own = set(zip(names[start:stop].tolist(), labels[start:stop].tolist(), strict=True))
    before = _until_one_of(own, names[:start][::-1][:size], labels[:start][::-1][:size])
    return start - before, stop + _until_one_of(own, names[stop:][:size], labels[stop:][:size])


def _until_one_of(known: set[tuple[int, int]], names: Ints, labels: Ints) -> int:
    """How many launches come before the first one that has a known name and label."""
    pairs = enumerate(zip(names.tolist(), labels.tolist(), strict=True))
    return next((index for index, pair in pairs if pair in known), len(names))


def _repeats_before(names: Ints, labels: Ints, start: int, size: int, budget: AlignmentBudget) -> int:
    """How many launches before `start` repeat the beginning of a stretch of `size`, under other labels.

    Under the same labels they are the step before, not more layers.
    """
    periods = np.arange(1, min(size - 1, start) + 1)
    for offset in range(_FIRST_LOOK):
        inside = np.minimum(offset, periods - 1)
        periods = periods[names[start - periods + inside] == names[start + inside]]
    reach = 0
    while len(periods):
        budget.spend(1, size)
        period, periods = int(periods[0]), periods[1:]
        block, earlier = slice(start, start + period), slice(start - period, start)
        if not np.array_equal(names[block], names[earlier]):
            continue
        if reach:  # two layers repeat wherever one does, and no further
            periods = periods[(periods % period != 0) | (periods > reach)]
        if not np.array_equal(labels[block], labels[earlier]):
            breaks = np.flatnonzero(names[:start] != names[period : start + period])
            repeating = start - 1 - int(breaks[-1]) if len(breaks) else start
            reach = max(reach, repeating - repeating % period)
    return reach
