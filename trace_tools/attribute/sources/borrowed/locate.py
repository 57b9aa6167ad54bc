"""Where in the lender's runs a replay fits, and the labels that each such place gives its events."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trace_tools.model.paths import Path
from trace_tools.util.arrays import Bools, Ints

from ..storing import EventLabel
from .align import EDIT, Alignments, Budget, Span, Work, align, align_unordered, locate
from .common_label import UNKNOWN, Merger, between, shared_names
from .reference import KERNEL, MEMCPY, MEMSET, Eager, Run
from .replay_groups import Form
from .windows import with_margins, with_repeats


@dataclass(frozen=True, eq=False)
class Place:
    run: Run
    start: int
    stop: int
    #: 0 where the names agree one for one.
    cost: int
    #: The window in which every alignment counts.
    wide: tuple[int, int]
    #: How many events have another shape than their launch.
    reshaped: int = 0
    #: Whether launches around the window may be the replay's too: it lacks some inside, so it may lack more there.
    loose: bool = False

    @functools.cached_property
    def enclosing(self) -> Path:
        return shared_names(label.path for label in self.run.labels[self.start : self.stop])


def allowed_edits(events: int) -> int:
    """By how many events two runs of the same code may differ."""
    return min((events + 2) // 4, 3 + events // 6)


class Fitter:
    """Fits one form. Each method may raise `TooLarge`."""

    def __init__(self, form: Form, merger: Merger, budget: Budget) -> None:
        self.form = form
        self._merger = merger
        self._budget = budget
        self._edits = min(allowed_edits(len(form)), (len(form) - 1) // 2)
        self._lent: dict[bytes, tuple[list[EventLabel], Alignments] | None] = {}

    def in_captures(self, runs: Sequence[Run]) -> list[Place]:
        """The captures that the replay shows all of; failing any, those that it shows over half of."""
        size = len(self.form)
        near = [run for run in runs if size - self._edits <= len(run) < 2 * size and self._may_hold(run)]
        for candidates in ([run for run in near if len(run) == size], near):
            places = []
            for run in candidates:
                if lent := self._lend(run):
                    unmatched = lent[1].unmatched
                    missing = len(run) - size + unmatched
                    if not unmatched or max(unmatched, missing) <= self._edits:
                        cost = EDIT * (unmatched + missing)
                        places.append(Place(run, 0, len(run), cost, (0, len(run)), lent[1].reshaped))
            if exact := [place for place in places if not place.cost]:
                return self._by_shape(exact)
        return self._by_shape(places)

    def in_eager(self, eager: Eager) -> list[Place]:
        longest = max(map(len, eager.steps), default=0)
        levels = [eager.periods, eager.steps, *([eager.whole] if len(self.form) > longest else [])]
        find_exact, find_near = functools.cache(self._exact_spans), functools.cache(self._near_spans)
        for runs in levels:
            if spans := [(run, span) for run in runs for span in find_exact(run)]:
                return self._places(spans)
        found = [spans for runs in levels if (spans := [(run, span) for run in runs for span in find_near(run)])]
        if not found:
            return []
        spans = min(found, key=lambda spans: min(span.cost for _, span in spans))
        best = min(span.cost for _, span in spans)
        return self._places([(run, span) for run, span in spans if span.cost <= best + EDIT])

    def labels(self, places: Sequence[Place]) -> list[EventLabel]:
        """What the places agree on, for each event of the form."""
        windows = dict.fromkeys((place.run, *place.wide) for place in places)
        loose = dict.fromkeys((place.run, *place.wide) for place in places if place.loose)
        windows |= dict.fromkeys((window[0], *with_margins(*window)) for window in loose)
        runs = {run.content: run for run in (run.part(slice(start, stop)) for run, start, stop in windows)}
        choices = [lent[0] if (lent := self._lend(run)) else [UNKNOWN] * len(self.form) for run in runs.values()]
        return [functools.reduce(self._merger.merge, labels) for labels in zip(*choices, strict=True)]

    def as_part_of(self, whole: Run) -> list[EventLabel] | None:
        lent = self._lend(whole)
        return lent[0] if lent and not lent[1].unmatched else None

    def _may_hold(self, run: Run) -> bool:
        self._budget.spend(1)
        return run.call is not None or (self.form.counts - run.counts).total() <= self._edits

    def _exact_spans(self, run: Run) -> list[Span]:
        if not self._may_hold(run):
            return []
        size, names = len(self.form), self.form.work.name
        starts = list(self._occurrences(names.astype(np.int32).tobytes(), run.text))
        if not starts and len(run) >= size and self._branches(run):
            self._budget.spend(4, len(run))
            sums = np.cumsum(np.append(np.uint64(0), _scrambled(run.work.name)))
            alike = np.flatnonzero(sums[size:] - sums[:-size] == _scrambled(names).sum()).tolist()
            starts = [start for start in alike if self._branches(run.part(slice(start, start + size)))]
        return [Span(0, start, start + size) for start in starts]

    def _occurrences(self, wanted: bytes, text: bytes) -> Iterator[int]:
        at = text.find(wanted)
        while at >= 0:
            self._budget.spend(1, len(wanted))
            if at % 4 == 0:
                yield at // 4
            at = text.find(wanted, at + 1)

    def _near_spans(self, run: Run) -> list[Span]:
        if not self._may_hold(run):
            return []
        spans = locate(self.form.work.name, run.work.name, EDIT * self._edits + EDIT - 1, self._budget)
        if self._branches(run):  # then another order is no difference
            edits = max((self.form.counts - run.counts).total(), (run.counts - self.form.counts).total())
            spans += [Span(EDIT * edits, 0, len(run))] if edits <= self._edits else []
        return [span for span in spans if span.stop - span.start < 2 * len(self.form)]

    def _places(self, spans: list[tuple[Run, Span]]) -> list[Place]:
        places: list[Place] = []
        for run, (cost, start, stop) in sorted(spans, key=lambda pair: pair[1].start):
            if lent := self._lend(run.part(slice(start, stop))):
                places.append(Place(run, start, stop, cost, (start, stop), lent[1].reshaped))
        places = [
            replace(place, wide=with_repeats(place.run, place.start, place.stop, self._budget))
            for place in self._by_shape(places)
        ]
        return _pooled(places) if any(place.cost for place in places) else places

    def _by_shape(self, places: list[Place]) -> list[Place]:
        """Shapes choose between places only if they all agree in one, which is as good as any by names."""
        best = min((place.cost for place in places), default=0)
        if any(not place.reshaped and place.cost == best for place in places):
            return [place for place in places if not place.reshaped]
        return places

    def _branches(self, run: Run) -> bool:
        """Whether the events may have started in another order than the launches were made in."""
        if self.form.node_id is not None:
            return False
        streams = self._streams(run)[self._alike(run)]
        return bool(len(streams) and (streams != streams[0]).any())

    def _streams(self, run: Run) -> Ints:
        """Code may fork only when it is captured. Then any two of its launches may be on two branches."""
        unexplained = self.form.concurrent and len(np.unique(run.stream[self._alike(run)])) == 1
        return np.arange(len(run)) if unexplained else run.stream

    def _alike(self, run: Run) -> Bools:
        alike: Bools = np.isin(run.work.name, self.form.work.name) | (run.call is not None)
        return alike

    def _lend(self, run: Run) -> tuple[list[EventLabel], Alignments] | None:
        self._budget.spend(4, len(run))
        if run.content not in self._lent:
            found = self._align(run)
            self._lent[run.content] = (self._resolve(run, found), found) if found else None
        return self._lent[run.content]

    def _align(self, run: Run) -> Alignments | None:
        events, launches = self.form.work, run.work
        if run.call is not None:
            if len(events) != len(launches):
                return None
            events, launches = _kinds(events), _kinds(launches)
        if self._branches(run):
            self._budget.spend(len(events))
            found: Alignments | None = align_unordered(events, launches, self._streams(run))
        else:
            found = align(events, launches, self._edits + 1 if run.call is None else 0, self._budget)
            if run.call is not None and not _calls_agree(self.form.work.name, run.call):
                return None
        most = self._edits if run.call is None else 0
        return found if found and found.unmatched <= most else None

    def _resolve(self, run: Run, found: Alignments) -> list[EventLabel]:
        known: dict[bytes, EventLabel] = {}
        self._budget.spend(2 * len(found.launches))

        def common(launches: Ints) -> EventLabel:
            if len(launches) <= 1:
                return run.labels[launches[0]] if len(launches) else UNKNOWN
            self._budget.spend(1, len(launches))
            if (key := launches.tobytes()) not in known:
                first = np.sort(np.unique(run.label_number[launches], return_index=True)[1])
                self._budget.spend(len(first))
                known[key] = functools.reduce(self._merger.merge, (run.labels[i] for i in launches[first].tolist()))
            return known[key]

        labels = [UNKNOWN if extra else common(rows) for rows, extra in zip(found.launches, found.extra, strict=True)]
        if found.extra.any() and not self._branches(run):
            sure = np.flatnonzero(~found.extra).tolist()
            for before, after in zip(sure, sure[1:], strict=False):
                if after > before + 1:
                    neighbours = run.labels[found.launches[before][0] : found.launches[after][-1] + 1]
                    self._budget.spend(len(neighbours))
                    labels[before + 1 : after] = [between(neighbours)] * (after - before - 1)
        return labels


def _pooled(places: list[Place]) -> list[Place]:
    """Inexact places that mostly overlap are readings of one stretch, and share a window that holds them all."""
    pools: dict[Run, list[tuple[int, int, list[Place]]]] = defaultdict(list)
    for place in sorted(places, key=lambda place: place.wide):
        (start, stop), found = place.wide, pools[place.run]
        members: list[Place] = []
        if found and 2 * (found[-1][1] - start) > stop - start:
            start, other_stop, members = found.pop()
            stop = max(stop, other_stop)
        members.append(place)
        found.append((start, stop, members))
    return [
        replace(p, wide=(start, stop), loose=True)
        for found in pools.values()
        for start, stop, pool in found
        for p in pool
    ]


def _kinds(work: Work) -> Work:
    return Work(np.where(np.isin(work.name, (MEMCPY, MEMSET)), work.name, KERNEL), np.full(len(work), -1))


def _calls_agree(names: Ints, calls: Ints) -> bool:
    """A kernel is launched by the same function each time. That is all that an unnamed launch says about it."""
    kernels = ~np.isin(names, (MEMCPY, MEMSET))
    return len(set(zip(names[kernels].tolist(), calls[kernels].tolist(), strict=True))) == len(set(names[kernels]))


def _scrambled(names: Ints) -> NDArray[np.uint64]:
    """Sums of these are equal for the same names in any order, and all but never otherwise."""
    mixed: NDArray[np.uint64] = (names.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(29)
    return mixed
