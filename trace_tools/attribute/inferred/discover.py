"""Finds the template that best explains a sequence, if there is one that chance does not explain."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.inferred.alphabet import TAKEN, Alphabet, codes
from trace_tools.attribute.inferred.follow import Run, find_runs, places_spanned
from trace_tools.util.arrays import Ints

#: How many of the likeliest periods are tried, and the longest.
_PERIODS_TRIED = 12
_LONGEST_PERIOD = 5000
#: This many events choose them. In a longer sequence, the others get their turn once these are in blocks.
_VOTERS = 1 << 16
#: The share of one repetition that must equal the next, somewhere, for a period to be followed.
_LEAST_AGREEMENT = 0.7
#: Two repetitions are enough only of a template this long. Shorter ones need three.
_LONG_TEMPLATE = 8
#: Chance must give a run less often than once in e to this power, per sequence.
_SURPRISE = 8.0
#: A much shorter template wins if it explains this share of what the best one does: two layers are no better than one.
_NEARLY = 0.85
#: A template counts as much longer than another from this many times its length on.
_MUCH_LONGER = 1.5
#: What a difference takes from a run's evidence, in powers of e, besides the choice of its place in the template.
_DIFFERENCE_COST = 3.5
#: With more repetitions than this inside it, a template is a pass over a model. Within one step it takes more.
_LAYERS_OF_A_PASS, _LAYERS_OF_A_PASS_IN_A_STEP = 1.75, 3.5


class Repetition(NamedTuple):
    template: str
    runs: list[Run]

    @property
    def times(self) -> float:
        return sum(high - low for low, high in map(places_spanned, self.runs)) / len(self.template)

    @property
    def explained(self) -> float:
        """The events that agree, less a half for each difference."""
        return sum(each.length - 0.5 for run in self.runs for each in run)

    @property
    def predicted(self) -> float:
        """A long template is cut from the sequence itself, so its own agreement is worth less."""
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
    per_pass = inner.times / outer.times
    if not is_one_step:
        return per_pass > _LAYERS_OF_A_PASS
    return per_pass > (_LAYERS_OF_A_PASS_IN_A_STEP if alphabet.is_like_a_layer(inner.template) else 2 * outer.times)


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
    longest = min(len(numbers) // 2, _LONGEST_PERIOD)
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
