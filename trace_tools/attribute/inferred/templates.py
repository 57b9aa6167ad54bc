"""Finds a template that repeats in a sequence of kernels, and the runs in which it does."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.model.categories import event_category
from trace_tools.model.kernel_names import short_name
from trace_tools.model.trace import Signature
from trace_tools.util.arrays import Ints, ints

# A sequence of GPU events as a string, one character each, so that Python's fast string search can work on it.


#: Stands for an event that is already in a block. No pattern holds it, and none is followed across it.
TAKEN = "\0"
#: There is a character for this many signatures.
MOST_SIGNATURES = 0x10FFFF

_BACKWARD = re.compile(r"(?i)backward|bwd|bprop|grad|cutlassB")


class Alphabet:
    """A character is a signature's number plus one. Spelt by name, it is that of the first signature of its name."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        first: dict[str, int] = {}
        self._by_name = ints(first.setdefault(each.name, number) for number, each in enumerate(signatures))

    def by_name(self, signatures: Ints) -> str:
        return self.by_shape(self._by_name[signatures])

    def by_shape(self, signatures: Ints) -> str:
        return from_codes(signatures.astype(np.int32) + 1)

    def name(self, character: str) -> str:
        return self.signatures[ord(character) - 1].name

    def category(self, character: str) -> str:
        if character == TAKEN:
            return ""
        kind, name, *_ = self.signatures[ord(character) - 1]
        return event_category(kind, name)

    def is_like_a_layer(self, template: str) -> bool:
        return any(self.category(character) in ("attention", "normalization") for character in set(template))

    def is_backward(self, template: str) -> bool:
        return any(_BACKWARD.search(short_name(self.name(character))) for character in set(template))


def codes(text: str) -> Ints:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def from_codes(numbers: Ints) -> str:
    return numbers.astype("<i4").tobytes().decode("utf-32-le", "surrogatepass")


# Follows a template through a sequence, as if the template were written out again and again.
#
# A *place* counts along that endless copy, so place 9 of the template `NQAO` is `Q` in its third repetition:
#
#     sequence   e N Q A O N Q O N Q A x O N Q A O h
#     place      - 0 1 2 3 4 5 7 8 9 10 - 11 ...
#
# Here an `A` was lost at place 6, and `x` is extra. `tile.py` decides where blocks begin.


#: After a difference, the template is found again where this many events in a row agree with it. One or two would agree
#: by chance, as a layer runs the same product or norm several times.
_AGREEING = 3
#: The most events that may be passed over to get there. That is room for a long layer's lost or added part, and it
#: keeps the work per difference small.
_LONGEST_SKIP = 48
#: Those events may occur at several places of the template, as in a layer's two halves. The nearest is not always
#: the right one, and trying all would be quadratic in a template that is mostly one kernel.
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
    """The run that begins at `at`, where the template occurs.

    Each agreeing event adds 1 to a score, and each difference takes its cost away. The search stops once the score is
    a whole period below its best, and the run ends where it was best.
    """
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
    """How to get past the difference that `ahead` begins with. It is cached, as every pass has the same differences."""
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
    """How many events, and how many places of the template, to pass over so that the two agree again.

    `ring` is the template three times over, and `phase` the place in it where the difference is. Of all the choices,
    the best is that after which most events agree, less a cost for what was passed over.
    """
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


# Finds the template that best explains a sequence, if there is one that chance does not explain.


#: How many of the likeliest periods are tried. The likeliest is often that of a loop inside a layer.
_PERIODS_TRIED = 12
#: Only this many events vote for periods, which bounds the sorting. The others vote once these are in blocks.
_VOTERS = 1 << 16
#: A period is followed only if, somewhere, this share of one repetition equals the next. Below that, the template
#: would be taken from a place where nothing repeats.
_LEAST_AGREEMENT = 0.7
#: Two repetitions are enough only of a template this long. Shorter ones need three: many ops run a few kernels twice.
_LONG_TEMPLATE = 8
#: Chance must give a run less often than once in e to this power, which is once in 3,000 sequences.
_SURPRISE = 8.0
#: What a difference takes from a run's evidence, in powers of e. It puts differences at about one event in 30.
_DIFFERENCE_COST = 3.5
#: A much shorter template wins if it explains this share of what the best one does. Two layers as one template
#: explain a little more than one layer does wherever odd and even layers differ by chance.
_NEARLY = 0.85
#: Much shorter means by this factor. Templates that are closer in length are one layer with and without a lost kernel.
_MUCH_LONGER = 1.5
#: Within a step, a template that holds more layers than this is a micro-batch. Hybrid models have groups of up to three
#: like layers and one other, and such a group is one block.
_LAYERS_OF_A_MICRO_BATCH = 3.5


class Repetition(NamedTuple):
    template: str
    runs: list[Run]

    @property
    def times(self) -> float:
        return sum(high - low for low, high in map(places_spanned, self.runs)) / len(self.template)

    @property
    def explained(self) -> float:
        """How well it accounts for the sequence: the events that agree with it, less a half for each difference."""
        return sum(each.length - 0.5 for run in self.runs for each in run)

    @property
    def predicted(self) -> float:
        """`explained`, less a charge for its length: a template is copied from the sequence, so it always fits once."""
        return self.explained - len(self.template) / 2


def discover(text: str, alphabet: Alphabet, is_one_step: bool) -> Repetition | None:
    found = list(filter(None, (repetition_of(text, template) for template in _templates(text))))
    found = [each for each in found if not any(_is_loop(each, outer, alphabet) for outer in found)]
    found = [each for each in found if not any(_is_pass(each, inner, alphabet, is_one_step) for inner in found)]
    enough = _NEARLY * max((each.predicted for each in found), default=0)
    good = [each for each in found if each.predicted >= enough]
    shortest = min((len(each.template) for each in good), default=0)
    short = (each for each in good if len(each.template) < _MUCH_LONGER * shortest)
    return max(short, key=lambda each: each.explained, default=None)


def repetition_of(text: str, template: str) -> Repetition | None:
    """The template's runs in `text`, if at least one of them is more than chance."""
    period = len(template)
    least = (2 if period >= _LONG_TEMPLATE else 3) * period - period // 4
    runs = find_runs(text, template)
    repeating = [run for run in runs if sum(each.length for each in run) >= least]
    if not repeating or not _is_surprising(text, template, max(repeating, key=_length)):
        return None
    # Once the template is known to repeat, a long one is believed even where it stands alone.
    return Repetition(template, runs if period >= _LONG_TEMPLATE else repeating)


def _length(run: Run) -> int:
    return sum(each.length for each in run)


def _is_surprising(text: str, template: str, run: Run) -> bool:
    """Whether the same kernels, shuffled, would hardly ever hold such a run."""
    period, free = len(template), len(text) - text.count(TAKEN)
    per_event = float(np.log(free / np.bincount(codes(text))[codes(template)]).mean())
    # The first repetition is no evidence, as anything would do for it. A difference might have been anywhere.
    evidence = per_event * (_length(run) - period) - (len(run) - 1) * (_DIFFERENCE_COST + math.log(period))
    return evidence >= math.log(free) + _SURPRISE


def _is_pass(outer: Repetition, inner: Repetition, alphabet: Alphabet, is_one_step: bool) -> bool:
    """Whether `outer` is a whole pass over a model whose layers are `inner`, and not a layer with a loop in it."""
    if 5 * inner.explained < outer.explained or 2 * len(inner.template) > len(outer.template):
        return False
    if (outer.template * 2).count(inner.template) < 3:  # in two passes, of which one layer may be cut in two
        return False
    if not is_one_step:
        return True  # `outer` may well be the step that nothing marks
    per_pass = inner.times / outer.times
    return per_pass > (_LAYERS_OF_A_MICRO_BATCH if alphabet.is_like_a_layer(inner.template) else 2 * outer.times)


def _is_loop(inner: Repetition, outer: Repetition, alphabet: Alphabet) -> bool:
    """Whether `inner` is a loop inside the layer `outer`, as over its experts."""
    is_inside = inner.template in outer.template * 2 and outer.explained > inner.explained
    return is_inside and alphabet.is_like_a_layer(outer.template) and not alphabet.is_like_a_layer(inner.template)


def _templates(text: str) -> Iterator[str]:
    """For each likely period, the usual content of one period where the sequence repeats most."""
    numbers = codes(text)
    seen: set[str] = set()
    for period in _likely_periods(numbers):
        agrees = (numbers[period:] == numbers[:-period]) & (numbers[period:] != ord(TAKEN))
        total = np.concatenate(([0], np.cumsum(agrees, dtype=np.int32)))
        # A window is one repetition, compared with the next.
        repeats = total[period:] - total[:-period] >= max(2, _LEAST_AGREEMENT * period)
        if not repeats.any():
            continue
        edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
        begin, end = edges[np.argmax(edges[:, 1] - edges[:, 0])].tolist()
        begin += int(np.argmax(total[begin + period : end + period] - total[begin:end]))
        template = _shortest_unit(_most_usual(text[at : at + period] for at in range(begin, end + period, period)))
        if TAKEN not in template and len(template) > 1 and not any(_is_rotation(template, each) for each in seen):
            seen.add(template)
            yield template


def _likely_periods(numbers: Ints) -> list[int]:
    """The usual distances from a kernel to the last of its name, and likewise for two and four kernels in a row."""
    longest = min(len(numbers) // 2, _VOTERS)
    votes = np.zeros(longest + 1, np.int64)
    free = np.flatnonzero(numbers != ord(TAKEN))[:_VOTERS].astype(np.int32)
    key = numbers[free].astype(np.int64)
    for width in (1, 2, 4):
        # Here `key` is a hash of the `width` kernels from each one on. Two neighbours make one of twice the width.
        order = np.argsort(key, kind="stable")
        distance = np.diff(free[order])[np.diff(key[order]) == 0]
        votes += width * np.bincount(distance[distance <= longest], minlength=longest + 1)
        key = key[:-width] * (1_000_003 + 2 * width) + key[width:]
    votes[:2] = 0
    best = np.argsort(-votes, kind="stable")[:_PERIODS_TRIED]
    return sorted(best[votes[best] > 1].tolist())


def _most_usual(texts: Iterable[str]) -> str:
    return Counter(texts).most_common(1)[0][0]


def _shortest_unit(template: str) -> str:
    """`AB` for `ABABAB`."""
    return template[: (template * 2).find(template, 1)]


def _is_rotation(one: str, two: str) -> bool:
    return len(one) == len(two) and one in two * 2
