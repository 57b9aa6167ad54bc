"""The `borrowed` source: labels from an eager run of the same step, or from a profiled capture.

`runs` reads what the lenders offer and `forms` groups the replays. `places` finds where each form fits, with `align`.
The ranges around a replay, and `order`, choose between places; the events get what those that are left agree on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trace_tools.model.op_info import is_bookkeeping
from trace_tools.model.paths import ROOT, Path
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Interner, ints, take

from ...timeline import steps as step_ranges  # as a module, since it imports this package
from ...timeline.implicit import ImplicitLabels, have_only_ops, with_ops_as_modules
from ...timeline.launch_ranges import LaunchRanges
from ..contract import Evidence, LabelSource, NeedsDetails, Verdicts
from ..match import Match
from ..storing import EventLabel, store
from .align import Budget, TooLarge
from .common_label import Merger, below
from .locate import Fitter, Place
from .order import Launch, Picks, pick_places
from .reference import Run, Vocabulary, both_surroundings, captures, eager_runs, has_capture
from .replay_groups import Form, find_forms

#: So few events, or so few kinds of them, can agree with other code by chance.
_FEW_EVENTS = 8
_FEW_NAMES = 4


@dataclass(frozen=True)
class _Fit:
    fitter: Fitter
    places: list[Place]
    #: What holds whichever place is right.
    labels: list[EventLabel]
    partial: bool = False


class BorrowedSource(LabelSource[Trace]):
    def take_from_trace(self, trace: Trace) -> Trace | None:
        """A trace that carries label maps gives just those."""
        return trace if all(graph.pinned for graph in trace.graphs) else None

    def implicit_labels(self, loaded: Sequence[Trace]) -> ImplicitLabels:
        if not loaded:
            return ImplicitLabels.NONE
        return ImplicitLabels.OPS if have_only_ops(loaded) else ImplicitLabels.MODULES

    def label(self, evidence: Evidence, loaded: Sequence[Trace], replays: Sequence[int]) -> Verdicts:
        verdicts = Verdicts(failures=dict.fromkeys(replays if loaded else (), "borrow_mismatch"))
        verdicts.warnings["damaged_lender"] = sum(
            bool(trace.warnings["truncated"] or trace.warnings["unreadable_event"]) for trace in loaded
        )
        if not replays:
            return verdicts
        holds_capture = has_capture(evidence.trace)
        if holds_capture and not evidence.trace.has_details:
            raise NeedsDetails
        if loaded or holds_capture:
            lenders = list(map(with_ops_as_modules, loaded)) if have_only_ops(loaded) else loaded
            verdicts.matches = _Borrower(evidence, lenders, verdicts).label(replays)
        return verdicts


class _Borrower:
    def __init__(self, evidence: Evidence, lenders: Sequence[Trace], verdicts: Verdicts) -> None:
        self._evidence = evidence
        self._verdicts = verdicts
        self._vocabulary = vocabulary = Vocabulary()
        self._merger = Merger(evidence.options)
        self._budget = Budget()
        trace, options = evidence.trace, evidence.options
        *lent, self._own = (captures(lender, vocabulary, options) for lender in (*lenders, trace))
        self._captures = [capture.run for found in lent for capture in found]
        #: Consecutive for the captures of one file, with the file's number in the high half.
        self._numbers = {c.run: n << 32 | i for n, found in enumerate((*lent, self._own)) for i, c in enumerate(found)}
        self._eager = eager_runs(lenders, vocabulary, options)

    def label(self, replays: Sequence[int]) -> dict[int, Match]:
        evidence = self._evidence
        forms = find_forms(evidence, replays, self._vocabulary, ints(capture.end for capture in self._own))
        fits = _uncontested(self._fit_all(forms))
        if len(fits) < len(forms) and not any(self._is_telling(fit) for fit in fits.values()):
            return {}
        picks = self._pick(fits)
        fitted = [launch for form in fits for launch in form.replays]
        arounds = dict(zip(fitted, self._arounds(fitted), strict=True))
        matches: dict[int, Match] = {}
        for form, fit in fits.items():
            alike = defaultdict(list)
            for launch in form.replays:
                alike[picks.get(launch), arounds[launch]].append(launch)
            results: dict[tuple[object, ...], tuple[list[EventLabel], list[int]]] = {}
            for (picked, around), launches in alike.items():
                labels = below(self._narrowed(fit, picked, around[0]), *around)
                results.setdefault(tuple(labels), (labels, []))[1].extend(launches)
            for labels, launches in results.values():
                in_start_order = [labels[index] for index in form.of_event.tolist()]
                matches |= store(evidence, launches, in_start_order, "borrowed", fit.partial)
            if not _has_labels(fit):
                self._verdicts.warnings["nothing_to_borrow"] += len(form.replays)
        return matches

    def _fit_all(self, forms: list[Form]) -> dict[Form, _Fit]:
        fits: dict[Form, _Fit] = {}
        wholes: dict[bytes, _Fit] = {}
        for form in sorted(forms, key=lambda form: (-len(form), not form.launched)):
            self._budget.next_replay()
            try:
                fit = self._fit(Fitter(form, self._merger, self._budget), list(wholes.values()))
            except TooLarge:
                self._verdicts.failures |= dict.fromkeys(form.replays, "borrow_limit")
                continue
            if fit:
                fits[form] = fit
                if fit.places:
                    key = np.sort(form.signature) if form.interleaved else form.signature
                    wholes.setdefault(key.tobytes() + repr((form.graph_ids, form.captures_before)).encode(), fit)
        return fits

    def _fit(self, fitter: Fitter, wholes: list[_Fit]) -> _Fit | None:
        """A replay that may be another one less some records gets only what holds in that case too."""
        form = fitter.form
        for whole in wholes:
            ids, whole_form = form.node_id, whole.fitter.form
            if ids is not None and whole_form.node_id is not None and form.graph_ids <= whole_form.graph_ids:
                at = np.minimum(np.searchsorted(whole_form.node_id, ids), len(whole_form) - 1)
                same = (
                    np.array_equal(whole_form.node_id[at], ids) and (whole_form.signature[at] == form.signature).all()
                )
                if same and (len(form) < len(whole_form) or not form.launched):
                    return _Fit(fitter, [], [whole.labels[i] for i in at.tolist()], len(form) < len(whole_form))
        own = self._own_fit(fitter)
        if own and form.launched and not own.places[0].cost or form.node_id is not None:
            return own
        choices, partial = [own.labels] if own and form.launched else [], False
        for whole in wholes:
            other = whole.fitter.form
            fits_in = not form.launched or len(form) < len(other) < 2 * len(form)
            self._budget.spend(1)
            if fits_in and form.signature_counts <= other.signature_counts:
                stream = np.arange(len(other)) * other.interleaved
                run = Run(other.work, stream, whole.labels, self._vocabulary.labels(whole.labels))
                if labels := fitter.as_part_of(run):
                    choices.append(labels)
                    partial |= len(form) < len(other)
        if len(choices) == (own is not None and form.launched):
            return own
        merged = choices[0]
        for labels in choices[1:]:
            merged = list(map(self._merger.merge, merged, labels))
        return _Fit(fitter, [], merged, partial)

    def _own_fit(self, fitter: Fitter) -> _Fit | None:
        """From the first kind of lender that fits exactly and has labels to give; failing any, from the next best."""
        own = [capture.run for capture in self._own[: fitter.form.captures_before]]
        searches: tuple[Callable[[], list[Place]], ...] = (
            lambda: fitter.in_captures([run for run in self._captures if run.call is None]),
            lambda: fitter.in_eager(self._eager),
            lambda: fitter.in_captures(own),
            lambda: fitter.in_captures([run for run in self._captures if run.call is not None]),
        )
        fits = []
        for search in searches:
            if places := sorted(search(), key=lambda place: place.cost):
                partial = all(place.run.captured and len(place.run) > len(fitter.form) for place in places)
                fits.append(_Fit(fitter, places, fitter.labels(places), partial))
                if _has_labels(fits[-1]) and not places[0].cost:
                    break
        return min(fits, key=lambda fit: (not _has_labels(fit), fit.places[0].cost > 0), default=None)

    def _is_telling(self, fit: _Fit) -> bool:
        """Whether the fit shows by itself that the lender ran the same code."""
        form = fit.fitter.form
        if any(place.run.captured and place.run.call is None and not place.cost for place in fit.places):
            return True
        exact = any(not place.cost and not place.reshaped for place in fit.places)
        whole = exact and any(2 * len(form) > len(place.run) for place in fit.places)
        return whole or len(form.counts) >= _FEW_NAMES and (exact or len(form) >= _FEW_EVENTS)

    def _pick(self, fits: dict[Form, _Fit]) -> Picks:
        """By launch, the places that the order of the launches leaves."""
        trace, launches = self._evidence.trace, self._evidence.launches
        if not any(label.ambiguous for fit in fits.values() for label in fit.labels):
            return {}
        kinds: Interner[Hashable] = Interner()
        places: dict[int, list[Place]] = {}
        kind_of = {}
        for form, fit in fits.items():
            if form.launched and fit.places:
                kind = kinds[form.signature.tobytes(), tuple((p.run, p.start, p.stop) for p in fit.places)]
                places.setdefault(kind, fit.places)
                kind_of.update(dict.fromkeys(form.replays, kind))
        ordered = sorted(kind_of, key=lambda launch: int(launches.time[launch]))
        steps = step_ranges.find_steps(trace, launches).of_launch[ordered].tolist()
        graph_ids = trace.gpu.graph_id[launches.first[ordered]].tolist()
        sequence = list(map(Launch, (kind_of[launch] for launch in ordered), graph_ids, steps))
        picks = pick_places(sequence, list(places.values()), self._numbers)
        return {ordered[index]: chosen for index, chosen in picks.items()}

    def _arounds(self, replays: list[int]) -> list[tuple[Path, Path]]:
        """The ranges around each replay that a lender has too, for both ways of placing backward work."""
        trace, launches = self._evidence.trace, self._evidence.launches
        both = both_surroundings(trace, launches.thread[replays], launches.time[replays], self._evidence.options)
        lent = self._vocabulary.range_names()

        def paths(found: LaunchRanges) -> list[Path]:
            kept = [tuple(name for name in path if name in lent) for path in found.entries.paths.parts]
            return [kept[path] for path in take(ints(found.entries.path), found.entry, ROOT).tolist()]

        return list(zip(*map(paths, both), strict=True))

    def _narrowed(self, fit: _Fit, picked: Sequence[Place] | None, around: Path) -> list[EventLabel]:
        """The labels, from the places that lie in the most of the ranges around the replay."""
        places = picked or fit.places
        shared = [len(set(place.enclosing).intersection(around)) for place in places]
        most = max(shared, default=0)
        kept = [place for place, count in zip(places, shared, strict=True) if count == most]
        if len(kept) == len(fit.places):
            return fit.labels
        self._budget.next_replay()
        try:
            # Where the repetitions on either side are other replays' work, this one cannot have lost them.
            chosen = {(place.run, place.start) for place in kept}
            beside = [place for place in fit.places if (place.run, place.start) not in chosen]
            self._budget.spend(len(kept), 20 * len(beside))
            return fit.fitter.labels(
                [replace(p, wide=(p.start, p.stop), loose=False) if _meets(p, beside) else p for p in kept]
            )
        except TooLarge:
            return fit.labels


def _uncontested(fits: dict[Form, _Fit]) -> dict[Form, _Fit]:
    """A capture that names no kernel fits any graph of its length. More such graphs than captures prove none."""
    rivals: dict[frozenset[Run], set[bytes]] = defaultdict(set)
    claims = {}
    for form, fit in fits.items():
        if fit.places and fit.places[0].run.call is not None:
            claims[form] = frozenset(place.run for place in fit.places)
            rivals[claims[form]].add(np.sort(form.work.name).tobytes())
    lost = [form for form, runs in claims.items() if len(rivals[runs]) > len(runs)]
    return {
        form: fit
        for form, fit in fits.items()
        if form not in lost and (fit.places or not any(form.counts <= other.counts for other in lost))
    }


def _meets(place: Place, others: list[Place]) -> bool:
    return any(o.run is place.run and o.start < place.wide[1] and place.wide[0] < o.stop for o in others)


def _has_labels(fit: _Fit) -> bool:
    return any(label.ambiguous or not all(is_bookkeeping(part.name) for part in label.path) for label in fit.labels)
