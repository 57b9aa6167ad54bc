"""Follows a template through a sequence, as if the template were written out again and again.

A *place* counts along that endless copy, so place 9 of the template `NQAO` is `Q` in its third repetition:

    sequence   e N Q A O N Q O N Q A x O N Q A O h
    place      - 0 1 2 3 4 5 7 8 9 10 - 11 ...

Here an `A` was lost at place 6, and `x` is extra. Where one block ends and the next begins is left to `cut`.
"""

from __future__ import annotations

import functools
from collections import Counter
from typing import NamedTuple

from trace_tools.attribute.inferred.alphabet import TAKEN

#: After a difference, the template is found again where this many events agree with it.
_AGREEING = 3
#: The most events that may be passed over to get there.
_LONGEST_SKIP = 48
#: Where those events occur at many places of the template, only the nearest are tried.
_PLACES_TRIED = 3


class Agreement(NamedTuple):
    """`length` events from `at` on are exactly the template from `place` on."""

    at: int
    place: int
    length: int


#: Agreements in order, with only small differences between them.
Run = list[Agreement]


def find_runs(text: str, template: str) -> list[Run]:
    """Every run that holds the whole template at least once."""
    runs: list[Run] = []
    free = 0
    while (seed := text.find(template, free)) >= 0:
        ahead = _follow(text, seed, template)
        # Going back is going forward in a mirror.
        behind = _follow(text[free:seed][::-1], 0, template[::-1])
        mirrored = [Agreement(seed - at - length, -place - length, length) for at, place, length in reversed(behind)]
        before, first = mirrored.pop(), ahead[0]
        runs.append([*mirrored, before._replace(length=before.length + first.length), *ahead[1:]])
        free = ahead[-1].at + ahead[-1].length
    return runs


def places_spanned(run: Run) -> tuple[int, int]:
    return run[0].place, run[-1].place + run[-1].length


def _follow(text: str, at: int, template: str) -> Run:
    """Goes on while agreement outweighs difference, and then goes back to where it was furthest ahead."""
    period, ring = len(template), template * 3
    run: Run = []
    place, kept = 0, 0
    lead = best_lead = 0.0
    while lead > best_lead - period:
        length = _agreeing_length(text, at, ring, place % period)
        run.append(Agreement(at, place, length))
        at, place, lead = at + length, place + length, lead + length
        if lead >= best_lead:
            best_lead, kept = lead, len(run)
        if not (skip := _weighed_skip(text[at : at + _LONGEST_SKIP + period], template, place % period)):
            break
        at, place, lead = at + skip.events, place + skip.places, lead - skip.cost
    return run[:kept]


class _Skip(NamedTuple):
    events: int
    places: int
    cost: float


@functools.lru_cache(maxsize=256)
def _weighed_skip(ahead: str, template: str, phase: int) -> _Skip | None:
    """Every pass over a model has the same differences, so the answers are kept."""
    ring = template * 3
    if not (found := _skip_difference(ahead, ring, phase)):
        return None
    events, places = found
    if not events:
        return _Skip(events, places, min(places, len(template) / 4))
    # Kernels that only changed their order, as those of parallel branches do, are no difference.
    reordered = (Counter(ahead[:events]) & Counter(ring[phase : phase + places])).total()
    return _Skip(events, places, max(events, places) - reordered)


def _agreeing_length(text: str, at: int, ring: str, phase: int, limit: int = 1 << 62) -> int:
    period = len(ring) // 3
    expected, length = ring[phase : phase + period], 0
    while length < limit and text.startswith(expected, at + length):
        length += period
    for found, wanted in zip(text[at + length : at + length + period], expected, strict=False):
        if found != wanted:
            break
        length += 1
    return min(length, limit)


def _skip_difference(ahead: str, ring: str, phase: int) -> tuple[int, int] | None:
    """How many events and how many places to pass over: few, and so that many agree afterwards."""
    period = len(ring) // 3
    width, reach = min(_AGREEING, period), min(max(2, period * 3 // 4), _LONGEST_SKIP)
    best, best_worth = None, float("-inf")
    for events in range(reach + 1):
        if period - 2 * events <= best_worth or ahead[events : events + 1] in ("", TAKEN):
            break
        word = ahead[events : events + width]
        # Any number of records may be lost, so with no extra event the search goes all the way round.
        end = phase + (reach if events else period - 1) + width
        found = ring.find(word, phase, end)
        for _ in range(_PLACES_TRIED):
            if found < 0:
                break
            # Records get lost far more often than kernels get added.
            cost = 2 * events + max(found - phase - events, 0) / 2
            worth = _agreeing_length(ahead, events, ring, found % period, period) - cost
            if worth > best_worth and (events, found) != (0, phase):
                best, best_worth = (events, found - phase), worth
            found = ring.find(word, found + 1, end)
    if best_worth < 0 and ahead[:1] != TAKEN:
        # Near an end of the run, or near another difference, one event that agrees has to do.
        for events, places in ((1, 1), (0, 1), (1, 0)):
            if ahead[events : events + 1] == ring[phase + places] and (best is None or best_worth < -width):
                return events, places
    return best
