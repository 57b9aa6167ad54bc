"""Second thoughts, once all groups of replays have their fits: which may be chance, and which lack records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment import TooCostly
from trace_tools.attribute.sources.borrowed.fits import Fit
from trace_tools.attribute.sources.borrowed.sequences import LaunchSequence
from trace_tools.attribute.sources.storing import EventLabel

#: So few events, or so few kinds of them, can agree with other code by chance.
_FEW_EVENTS = 8
_FEW_NAMES = 4


def without_contested(fits: Sequence[Fit]) -> list[Fit]:
    """A capture that names no kernel fits any graph of its length. More such graphs than captures prove none."""
    claimed = {
        fit.group: frozenset(location.sequence for location in fit.locations)
        for fit in fits
        if fit.locations and fit.locations[0].sequence.nameless
    }
    claimants: dict[frozenset[LaunchSequence], set[bytes]] = defaultdict(set)
    for group, captures in claimed.items():
        claimants[captures].add(np.sort(group.kernels.name).tobytes())
    contested = {group for group, captures in claimed.items() if len(claimants[captures]) > len(captures)}

    def falls_too(fit: Fit) -> bool:
        """Its labels came by way of a longer group, which may be a contested one."""
        return not fit.locations and any(fit.group.name_counts <= group.name_counts for group in contested)

    return [fit for fit in fits if fit.group not in contested and not falls_too(fit)]


def proves_same_code(fit: Fit) -> bool:
    """Whether the fit shows by itself that the reference ran the same code. A two-kernel graph fits many a model."""
    size, exact = len(fit.group), [location for location in fit.locations if not location.cost]
    if any(location.sequence.captured and not location.sequence.nameless for location in exact):
        return True
    has_many_names = len(fit.group.name_counts) >= _FEW_NAMES
    if any(not location.reshaped for location in exact):
        return has_many_names or any(2 * size > len(location.sequence) for location in fit.locations)
    return has_many_names and size >= _FEW_EVENTS


def with_partial_marked(fits: Sequence[Fit], trace_lost_records: bool) -> list[Fit]:
    """Marks the replays that are shorter than their capture because they lost records.

    A capture may also have a launch that never shows in a replay, so being shorter proves nothing. Records are lost at
    random: replays are whole if more of them agree with each other than show anything else for the same capture.
    An only replay is whole too, unless the trace began while it ran or is known to have lost records.
    """
    seen: dict[LaunchSequence, Counter[bytes]] = defaultdict(Counter)
    for fit in fits:
        for location in fit.locations:
            seen[location.sequence][fit.group.content] += len(fit.group.replays)

    def is_in_doubt(fit: Fit, capture: LaunchSequence) -> bool:
        agreeing = seen[capture][fit.group.content]
        if rivals := [count for content, count in seen[capture].items() if content != fit.group.content]:
            return agreeing <= max(rivals)
        return agreeing == 1 and (trace_lost_records or not fit.group.launched)

    def lost_records(fit: Fit) -> bool:
        return _is_shorter_than_its_capture(fit) and all(is_in_doubt(fit, one.sequence) for one in fit.locations)

    return [replace(fit, partial=True) if lost_records(fit) else fit for fit in fits]


def count_lone_short_replays(fits: Sequence[Fit]) -> int:
    """Those that count as whole though shorter than their capture, with no second replay to confirm it."""
    seen = _replays_by_content(fits)
    return sum(_is_shorter_than_its_capture(fit) and not fit.partial and seen[fit.group.content] == 1 for fit in fits)


def _is_shorter_than_its_capture(fit: Fit) -> bool:
    sequences = [location.sequence for location in fit.locations]
    return bool(sequences) and all(one.captured and len(one) > len(fit.group) for one in sequences)


def _replays_by_content(fits: Sequence[Fit]) -> Counter[bytes]:
    seen: Counter[bytes] = Counter()
    for fit in fits:
        seen[fit.group.content] += len(fit.group.replays)
    return seen


def other_readings(fits: Sequence[Fit]) -> dict[int, list[EventLabel]]:
    """By index into `fits`: where the evidence is thin, the labels that hold even if the replay lost many records.

    A replay that equals a stretch of an eager step is taken to be that stretch. But `embed B C` is also what is left of
    `embed B C B C` after losing the first `C` and the second `B`. That is a real risk only if no second replay
    agrees with it, no other graph accounts for the rest of the step, and either it is short or monotonous, or it
    fits in one place while most of its events could be other launches too, as when it stops among equal layers.
    """
    seen, shared = _replays_by_content(fits), _shared_by_several_graphs(fits)
    found = {}
    for index, fit in enumerate(fits):
        is_slight = len(fit.group) < _FEW_EVENTS or len(fit.group.name_counts) < _FEW_NAMES
        steps = dict.fromkeys(one.sequence for one in fit.locations if not one.sequence.captured)
        is_unconfirmed = steps and seen[fit.group.content] == 1 and shared.isdisjoint(steps)
        if is_unconfirmed and (is_slight or len(fit.locations) == 1):
            labels = _anywhere_in(fit, list(steps))
            if sum(map(_says_less, labels, fit.labels)) > (0 if is_slight else len(labels) // 2):
                found[index] = labels
    return found


def _shared_by_several_graphs(fits: Sequence[Fit]) -> set[LaunchSequence]:
    """The sequences in which one graph is sure to end before another begins."""
    # For each sequence: the earliest that a graph has surely stopped, and the latest that one has surely not started.
    bounds: dict[LaunchSequence, tuple[int, int]] = {}
    for fit in fits:
        if fit.locations:
            sequence = fit.locations[0].sequence
            own = [location for location in fit.locations if location.sequence is sequence]
            stop, start = max(location.stop for location in own), min(location.start for location in own)
            first_stop, last_start = bounds.get(sequence, (stop, start))
            bounds[sequence] = min(first_stop, stop), max(last_start, start)
    return {sequence for sequence, (first_stop, last_start) in bounds.items() if first_stop <= last_start}


def _says_less(label: EventLabel, other: EventLabel) -> bool:
    return label.ambiguous and (not other.ambiguous or len(label.path) < len(other.path))


def _anywhere_in(fit: Fit, steps: list[LaunchSequence]) -> list[EventLabel]:
    fit.aligner.budget.next_replay()
    try:
        loans = [loan.labels for step in steps if (loan := fit.aligner.loan(step))]
    except TooCostly:
        return fit.labels
    return fit.aligner.merger.common_per_event([fit.labels, *loans])
