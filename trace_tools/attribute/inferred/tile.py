"""All the blocks of one sequence: the pattern that explains most, then the next in what is left, and so on."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.inferred.alphabet import TAKEN, Alphabet, codes, from_codes
from trace_tools.attribute.inferred.cut import BETWEEN_PASSES, CutRun, cut, natural_start, split_between_passes
from trace_tools.attribute.inferred.discover import Repetition, discover, repetition_of
from trace_tools.attribute.inferred.follow import Agreement, Run, places_spanned
from trace_tools.util.arrays import Ints, groups

_MOST_PATTERNS = 12
#: Names that repeat with a period under this may be telling only half the story, so launch shapes get a try.
_SHORT_TEMPLATE = 4
#: How many of the templates that were found last are tried before a new one is looked for.
_REMEMBERED = 32
#: Longer blocks, found by launch shape, win if they hold this share of the events that blocks by name hold.
_ENOUGH_BY_SHAPE = 0.8
#: With less than this share of a sequence in blocks, each of its streams gets a try by itself.
_WELL_COVERED = 0.75


class Tiling(NamedTuple):
    """The blocks of one template in one sequence."""

    template: str
    #: A row per event in a block. Blocks count from 0 over the whole sequence.
    events: CutRun
    #: A row per block: the number in its name, which starts again with each pass over the model.
    repetition: Ints


class Tiler:
    """Remembers its answers, and its templates: the work is done once per distinct sequence, and is alike for all."""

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
        if _covered(best) < _WELL_COVERED * len(by_name) and (streams != streams[0]).any():
            # Branches that run side by side for long keep no common beat, but each has its own.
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
        for template in list(self._templates)[-_REMEMBERED:]:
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
