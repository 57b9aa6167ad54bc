"""Cuts a run into blocks: where a block begins, which position each event has, and which blocks are good enough."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.inferred.alphabet import TAKEN, Alphabet
from trace_tools.attribute.inferred.follow import Run, places_spanned
from trace_tools.util.arrays import Ints

#: The position of an event that is in a block and has no counterpart in the template.
EXTRA = -1
#: More than this many other events lie between two passes over a model.
BETWEEN_PASSES = 2
_NOWHERE = np.iinfo(np.int32).min
#: How like the template a block must be, from 0 to 1. A stand-in of the same category counts half.
_LEAST_LIKENESS = 0.7
#: A first or last block needs more than this share of the template's length.
_LEAST_AT_AN_END = 0.6
_PRODUCTS = ("gemm", "moe", "convolution")


class CutRun(NamedTuple):
    """A row per event in a block."""

    #: Where it is in the sequence.
    at: Ints
    #: Counts from 0.
    block: Ints
    position: Ints


def natural_start(template: str, run: Run, events: int, alphabet: Alphabet) -> int:
    """The position in `template` at which blocks should begin, for a run in a sequence of this many `events`.

    The ends of the run leave some choice. `N Q A O N U D ... N Q A O N U D N` may be cut before or after the first
    norm `N`, and anywhere else only at the cost of a block. Within that choice, and a little beyond it for a first or
    last block that differs, a layer begins with the norm before its attention, or with a convolution.
    Where the kernels tell nothing, as in a backward pass, blocks begin where the run does.
    """
    period = len(template)
    low, high = places_spanned(run)

    def misfit(start: int) -> int:
        """How many events lie between the run's two ends and the nearest edges of blocks that begin at `start`."""
        return sum(min((end - start) % period, (start - end) % period) for end in (low, high))

    starts = [(low + offset) % period for offset in range(period)]
    best = min(starts, key=misfit)
    natural = [] if alphabet.is_backward(template) else _natural_starts(list(map(alphabet.category, template)))
    if run[0].at == 0 and run[-1].at + run[-1].length == events and misfit(best) > 2:
        # The recording began and ended in the middle of a layer. All ranks must still agree, wherever theirs did.
        names = list(map(alphabet.name, template))
        return natural[0] if natural else min(starts, key=lambda start: names[start:] + names[:start])
    return next((start for start in natural if misfit(start) <= misfit(best) + max(2, period // 4)), best)


def _natural_starts(categories: list[str]) -> list[int]:
    """The best first."""
    if "convolution" in categories and "attention" not in categories:
        return [at for at, kind in enumerate(categories) if kind == "convolution" and categories[at - 1] != kind]
    # Only the kernels that give a layer its form count here. A norm opens a half of it if a product comes next.
    form = [(at, kind) for at, kind in enumerate(categories) if kind in (*_PRODUCTS, "attention", "normalization")]
    ranked = []
    for index, (at, _) in enumerate(form):
        kinds = [kind for _, kind in form[index:] + form[:index]]
        if kinds[0] == "normalization" and kinds[1:2] and kinds[1] in _PRODUCTS:
            # Latent attention has a norm between two projections.
            is_inner = len(kinds) > 2 and kinds[-2] == "normalization" and kinds[-1] in _PRODUCTS
            ranked.append((is_inner, kinds.index("attention") if "attention" in kinds else 0, at))
    return [at for *_, at in sorted(ranked)]


def split_between_passes(run: Run, period: int) -> Iterator[Run]:
    """Several extra events near a block's edge are the end of one pass and the start of the next, and in no block."""
    first = 0
    for index, (one, two) in enumerate(itertools.pairwise(run), 1):
        extra = (two.at - one.at) - (two.place - one.place)
        if extra > BETWEEN_PASSES and min(two.place % period, -two.place % period) <= max(1, period // 4):
            yield run[first:index]
            first = index
    yield run[first:]


def cut(text: str, template: str, run: Run, alphabet: Alphabet, free: range) -> CutRun:
    """Blocks begin where `template` does. They take no event outside `free`."""
    period = len(template)
    low, high = places_spanned(run)
    first_place, end_place = low - low % period, high + -high % period
    begin = max(run[0].at - (low - first_place), free.start)
    end = min(run[-1].at + run[-1].length + (end_place - high), free.stop)
    events = text[begin:end]
    place = np.full(len(events), _NOWHERE, np.int32)
    for at, start, length in run:
        place[at - begin : at - begin + length] = np.arange(start, start + length)
    likeness = np.where(place == _NOWHERE, np.float32(0), np.float32(1))

    # A gap is some events without a place, and some places without an event.
    ends = [(0, first_place), *((at - begin + length, start + length) for at, start, length in run)]
    starts = [*((at - begin, start) for at, start, _ in run), (len(events), end_place)]
    gaps = [(range(a, b), range(p, q)) for (a, p), (b, q) in zip(ends, starts, strict=True)]
    gaps[0] = (gaps[0][0][::-1], gaps[0][1][::-1])  # the first is filled from the inside outwards, as the last is
    for at, found, is_same in _fill(events, template, gaps, alphabet):
        place[at], likeness[at] = found, 1 if is_same else 0.5
    return _good_blocks(place, likeness, period, begin)


def _fill(
    events: str, template: str, gaps: list[tuple[range, range]], alphabet: Alphabet
) -> Iterator[tuple[int, int, bool]]:
    """Places for events in gaps: an empty one of the same kernel nearby, else one of the same category in the gap."""
    period = len(template)
    empty: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    for _, places in gaps:
        for place in places:
            empty[place // period, template[place % period]].append(place)
    placed: set[int] = set()
    filled: set[int] = set()
    for rows, places in gaps:
        for offset, at in enumerate(rows):
            expected = places.start + places.step * min(offset, len(places))
            near = [p for turn in (-1, 0, 1) for p in empty.get((expected // period + turn, events[at]), ())]
            distance, place = min(((abs(p - expected), p) for p in near if p not in filled), default=(period, 0))
            if distance <= period // 2:
                placed.add(at)
                filled.add(place)
                yield at, place, True
    for rows, places in gaps:
        left = [place for place in places if place not in filled]
        for at in itertools.filterfalse(placed.__contains__, itertools.takewhile(lambda at: events[at] != TAKEN, rows)):
            alike = (p for p in left if alphabet.category(template[p % period]) == alphabet.category(events[at]))
            if (stands_for := next(alike, None)) is not None:
                left = left[left.index(stands_for) + 1 :]
                yield at, stands_for, False
            elif rows is gaps[0][0] or rows is gaps[-1][0]:
                break


def _good_blocks(place: Ints, likeness: np.typing.NDArray[np.float32], period: int, begin: int) -> CutRun:
    """Keeps the blocks that are like enough to the template. The events are those of the sequence from `begin` on.

    With the template `NQAO`, the block `N Q x A O` has 4 agreeing events among its 5 and the template's 4. Its
    likeness is 2 * 4 / (5 + 4).
    """
    has_place = place != _NOWHERE
    block = place // period - place[has_place].min() // period
    # An extra event is in a block if the events on both sides of it are.
    before = np.maximum.accumulate(np.where(has_place, block, -1))
    after = np.minimum.accumulate(np.where(has_place, block, len(place))[::-1])[::-1]
    at = np.flatnonzero(has_place | (before == after))
    block = np.where(has_place, block, before)[at]
    size, agreeing = np.bincount(block), np.bincount(block, likeness[at])
    is_good = 2 * agreeing >= _LEAST_LIKENESS * (size + period)
    # Between two others, a block that has only lost some records is still that block.
    is_good[1:-1] |= ((agreeing == size) & (size > period / 3))[1:-1]
    is_good[[0, -1]] &= size[[0, -1]] > period * _LEAST_AT_AN_END
    at, block = at[is_good[block]], block[is_good[block]]
    number = np.cumsum(is_good) - 1
    return CutRun(at + begin, number[block], np.where(has_place[at], place[at] % period, EXTRA))
