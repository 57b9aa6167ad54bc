"""Second thoughts, once all groups of replays have their fits: which may be chance, and which lack records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..storing import EventLabel
from .alignment import TooCostly
from .fits import Fit
from .sequences import LaunchSequence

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


def with_partial_marked(fits: Sequence[Fit]) -> list[Fit]:
    """Marks the replays that are shorter than their capture because they lost records.

    A capture may also have a launch that never shows in a replay. Records are lost at random, so replays that all agree
    with each other are whole. That takes at least two, and more than show anything else for the same capture.
    """
    seen: dict[LaunchSequence, Counter[bytes]] = defaultdict(Counter)
    for fit in fits:
        for location in fit.locations:
            seen[location.sequence][fit.group.content] += len(fit.group.replays)

    def lost_records(fit: Fit, capture: LaunchSequence) -> bool:
        own = fit.group.content
        rivals = (count for content, count in seen[capture].items() if content != own)
        return capture.captured and len(capture) > len(fit.group) and seen[capture][own] <= max(rivals, default=1)

    return [
        replace(fit, partial=all(lost_records(fit, one.sequence) for one in fit.locations)) if fit.locations else fit
        for fit in fits
    ]


def other_readings(fits: Sequence[Fit]) -> dict[int, list[EventLabel]]:
    """By index into `fits`: where the evidence is thin, the labels that hold even if the replay lost many records.

    A replay that equals a stretch of an eager step is taken to be that stretch. But `embed B C` is also what is left of
    `embed B C B C` after losing the first `C` and the second `B`. That is a real risk only if no second replay
    agrees with it, no other graph accounts for the rest of the step, and either it is short or monotonous, or it
    fits in one place while most of its events could be other launches too, as when it stops among equal layers.
    """
    seen: Counter[bytes] = Counter()
    # For each sequence: the earliest that any location in it stops, and the latest that any starts.
    bounds: dict[LaunchSequence, tuple[int, int]] = {}
    for fit in fits:
        seen[fit.group.content] += len(fit.group.replays)
    for fit in fits:
        if fit.locations:
            sequence = fit.locations[0].sequence
            own = [location for location in fit.locations if location.sequence is sequence]
            stop, start = max(location.stop for location in own), min(location.start for location in own)
            first_stop, last_start = bounds.get(sequence, (stop, start))
            bounds[sequence] = min(first_stop, stop), max(last_start, start)
    shared = {sequence for sequence, (first_stop, last_start) in bounds.items() if first_stop <= last_start}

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


def _says_less(label: EventLabel, other: EventLabel) -> bool:
    return label.ambiguous and (not other.ambiguous or len(label.path) < len(other.path))


def _anywhere_in(fit: Fit, steps: list[LaunchSequence]) -> list[EventLabel]:
    fit.aligner.budget.next_replay()
    try:
        loans = [loan.labels for step in steps if (loan := fit.aligner.loan(step))]
    except TooCostly:
        return fit.labels
    return fit.aligner.merger.common_per_event([fit.labels, *loans])
