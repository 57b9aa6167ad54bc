"""All the blocks of one sequence: the pattern that explains most, then the next in what is left, and so on."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.inferred.templates import (
    TAKEN,
    Agreement,
    Alphabet,
    Repetition,
    Run,
    codes,
    discover,
    from_codes,
    places_spanned,
    repetition_of,
)
from trace_tools.util.arrays import Ints, groups

#: Each pattern takes a search of the whole sequence. Real steps have up to half a dozen that are worth showing.
_MOST_PATTERNS = 12
#: A template shorter than this, such as `gemm relu`, says little. If no longer one explains half of a sequence, it is
#: searched again with kernels told apart by launch shape too, which may show whole layers.
_SHORT_TEMPLATE = 4
#: The longer blocks by shape win if they hold this share of the events that the short blocks by name hold. They always
#: hold a few less, as the shapes differ in a first or last layer.
_ENOUGH_BY_SHAPE = 0.8


class Tiling(NamedTuple):
    """The blocks of one template in one sequence."""

    template: str
    #: A row per event in a block. Blocks count from 0 over the whole sequence.
    events: CutRun
    #: A row per block: the number in its name, which starts again with each pass over the model.
    repetition: Ints


class Tiler:
    """Finds the blocks of each sequence of a trace.

    It keeps its answers, so a thousand equal steps cost one search. It also tries the templates that it knows before
    it looks for new ones, so that blocks begin at the same kernel in every step.
    """

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._answers: dict[tuple[str, bool], list[Tiling]] = {}
        self._templates: dict[str, None] = {}
        #: Launch shapes often follow the data, so every step would be searched anew.
        self._no_better_by_shape: set[str] = set()

    def tile(self, signatures: Ints, streams: Ints, is_one_step: bool) -> list[Tiling]:
        by_name = self._alphabet.by_name(signatures)
        best = self._tile(by_name, is_one_step)
        if _covered(best, _SHORT_TEMPLATE) < len(by_name) / 2 and by_name not in self._no_better_by_shape:
            finer = self._tile(self._alphabet.by_shape(signatures), is_one_step)
            to_beat = max(_ENOUGH_BY_SHAPE * _covered(best), _covered(best, _SHORT_TEMPLATE))
            if _covered(finer, _SHORT_TEMPLATE) > to_beat:
                best = finer
            else:
                self._no_better_by_shape.add(by_name)
        if _covered(best) < len(by_name) and (streams != streams[0]).any():
            # Two long branches interleave irregularly, though each repeats by itself. So each stream gets a search.
            apart = [
                tiling._replace(events=tiling.events._replace(at=rows[tiling.events.at]))
                for rows in sorted((rows for _, rows in groups(streams)), key=lambda rows: rows[0])
                for tiling in self._tile(self._alphabet.by_name(signatures[rows]), is_one_step)
            ]
            best = max(best, apart, key=_covered)
        return best

    def _tile(self, text: str, is_one_step: bool) -> list[Tiling]:
        if (text, is_one_step) not in self._answers:
            tilings: list[Tiling] = []
            rest = text
            while len(tilings) < _MOST_PATTERNS and (found := self._next_repetition(rest, is_one_step)):
                tiling = self._cut(rest, found, is_one_step)
                if len(tiling.repetition) < 2:
                    break
                tilings.append(tiling)
                numbers = codes(rest).copy()
                numbers[tiling.events.at] = ord(TAKEN)
                rest = from_codes(numbers)
            self._answers[text, is_one_step] = sorted(tilings, key=lambda tiling: tiling.events.at[0])
        return self._answers[text, is_one_step]

    def _next_repetition(self, text: str, is_one_step: bool) -> Repetition | None:
        free = len(text) - text.count(TAKEN)
        for template in self._templates:
            if 2 * text.count(template) * len(template) > free and (found := repetition_of(text, template)):
                return found
        if not (found := discover(text, self._alphabet, is_one_step)):
            return None
        twice = found.template * 2
        known = (twice.find(each) for each in self._templates if len(each) == len(found.template) and each in twice)
        start = next(known, None)
        if start is None:
            start = natural_start(found.template, max(found.runs, key=_span), len(text), self._alphabet)
        template = twice[start : start + len(found.template)]
        self._templates[template] = None
        return Repetition(template, [[Agreement(at, p - start, n) for at, p, n in run] for run in found.runs])

    def _cut(self, text: str, found: Repetition, is_one_step: bool) -> Tiling:
        nothing = np.zeros(0, np.int32)
        pieces = [CutRun(nothing, nothing, nothing)]
        begin = blocks = 0
        runs = [part for run in found.runs for part in split_between_passes(run, len(found.template))]
        for run, end in zip(runs, [*(run[0].at for run in runs[1:]), len(text)], strict=True):
            piece = cut(text, found.template, run, self._alphabet, range(begin, end))
            if len(piece.at):
                pieces.append(piece._replace(block=piece.block + blocks))
                begin, blocks = int(piece.at[-1]) + 1, blocks + int(piece.block.max()) + 1
        events = CutRun(*(np.concatenate(column, dtype=np.int32) for column in zip(*pieces, strict=True)))
        return Tiling(found.template, events, _repetitions(events, blocks, is_one_step))


def _repetitions(events: CutRun, blocks: int, is_one_step: bool) -> Ints:
    """Blocks count on past an interruption, unless interruptions come so regularly that they part passes.

    With `|` for other events, `B B B | B B B` is numbered 0 1 2 0 1 2, but `B | B B B B B` from 0 to 5. One step
    seldom holds several passes, so there it takes longer series, and more of them.
    """
    after_gap = np.flatnonzero(np.diff(events.at) > BETWEEN_PASSES) + 1
    counts = np.diff([0, *sorted(set(events.block[after_gap].tolist())), blocks]).tolist()
    usual, times = Counter(counts).most_common(1)[0]
    fewest_blocks, fewest_passes = (4, 3) if is_one_step else (2, 2)
    is_regular = 2 * times >= len(counts) and usual >= fewest_blocks and times >= fewest_passes
    return np.concatenate([np.arange(count) for count in (counts if is_regular else [blocks])])


def _span(run: Run) -> int:
    low, high = places_spanned(run)
    return high - low


def _covered(tilings: list[Tiling], shortest: int = 0) -> int:
    """How many events are in blocks whose template has at least this length."""
    return sum(len(tiling.events.at) for tiling in tilings if len(tiling.template) >= shortest)


# Cuts a run into blocks: where a block begins, which position each event has, and which blocks are good enough.


#: The position of an event that is in a block and has no counterpart in the template.
EXTRA = -1
#: More than this many extra events between two blocks are the end of one pass and the start of the next: a norm, the
#: head and the embedding at least. One or two are a layer's own extra kernels.
BETWEEN_PASSES = 2
_NOWHERE = np.iinfo(np.int32).min
#: How like the template a block must be, from 0 to 1, where another kernel of the same category counts half. This is
#: well above a half, so that other code with the same categories is no block.
_LEAST_LIKENESS = 0.7
#: A first or last block needs more than this share of the template's length. Half a layer, as where a range or the
#: recording cuts one, would otherwise count as a fast layer.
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
    """The positions at which a layer would naturally begin, the best first."""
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
    """Splits a run where several extra events lie near a block's edge. They part two passes, and are in no block."""
    first = 0
    for index, (one, two) in enumerate(itertools.pairwise(run), 1):
        extra = (two.at - one.at) - (two.place - one.place)
        if extra > BETWEEN_PASSES and min(two.place % period, -two.place % period) <= max(1, period // 4):
            yield run[first:index]
            first = index
    yield run[first:]


def cut(text: str, template: str, run: Run, alphabet: Alphabet, free: range) -> CutRun:
    """Cuts a run into blocks, each of which begins where `template` does. They take no event outside `free`."""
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
    """Gives the events in `gaps` the places that have no event. Yields each event, its place, and if the names agree.

    An event first gets an empty place of its own name nearby, which undoes the interleaving of parallel branches.
    Failing that, it gets one of its category in its own gap.
    """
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
