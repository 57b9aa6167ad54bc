"""Infers the loop of steps in a trace that marks none. docs/internals/steps.md explains the rules.

The layers of a model repeat just as steps do, so each repetition is judged by what else the trace shows. Some things
happen once in a pass through a model and never once per layer: an embedding lookup, a loss, the start of backward, the
optimizer, a call of an outermost module. These are the *signs* of a pass.
"""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.steps.marked import StepRanges, ranges_between
from trace_tools.attribute.steps.repetitions import ALIKE, LaunchOrder, Turns, cut_at, repetitions
from trace_tools.attribute.steps.work import PRODUCTS, LaunchWork
from trace_tools.attribute.timeline.nesting import concatenate, outermost, select
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, run_starts

#: The like turns of a loop hold at least this share of the trace. What holds less is a part of something else.
_LEAST_COVERAGE = 0.5
#: What is in this share of the turns is in each. The rest may be evaluations, or have lost records.
_NEARLY_ALL = 0.75
#: No model has this many layers, no layer this many products, and no group of layers this many like attentions.
_MORE_THAN_LAYERS, _MORE_THAN_A_LAYER, _MANY_ATTENTIONS = 200, 24, 8
#: Any script may do a small thing three times. Without a sign, a loop has at least this many events.
_LEAST_EVENTS = 10
#: Three turns of a few launches may run like kernels by chance, so this many are compared at each end.
_SHORT_TURNS_COMPARED = 8
#: Two runs of the same code differ by less than this share of their launches.
_SAME_LENGTH = 0.1
#: A step may update two models, as a GAN's does. A turn with this many updates is an epoch.
_EPOCH_UPDATES = 3

_LOSS_KERNEL = re.compile(r"nll_loss\w*_forward")
_SET_UP_KERNEL = re.compile(r"distribution|fill|arange|copy|mem(cpy|set)", re.IGNORECASE)
#: What a library runs around a convolution is in its category, but is no product.
_HELPER_KERNEL = re.compile(r"transpose|SubTensorOp|(nchw|nhwc)_?to|Offsets|scalePacked", re.IGNORECASE)
_LAYER_RANGE = re.compile(r"(layer|block|expert|stage)s?(\b|_|\d)|(^|\.)\d+(\.|$)", re.IGNORECASE)
_STEP_RANGE = re.compile(r"(^|[\W_])(step|iter(ation)?|batch|request)[\W_]*\d*$|DataLoader", re.IGNORECASE)
_LAYER_OPS = ("aten::linear", "aten::convolution")


class _Verdict(enum.IntEnum):
    LAYERS = 0
    #: Nothing says that the turns are layers.
    LIKELY_STEPS = 1
    #: Each turn has a sign of a pass.
    PASSES = 2


class InferredSteps(NamedTuple):
    ranges: StepRanges
    #: Whether the trace stops in the middle of the last. That step still shows where the one before it ends.
    is_cut_off: bool


def inferred_steps(work: LaunchWork) -> InferredSteps | None:
    """None if the trace has no loop. Also where the replays of its one graph say as much, or are not in the loop."""
    if len(work.launches) < 2:
        return None
    order = LaunchOrder(work)
    loop = _Judge(work, order).loop()
    if loop is None:
        return None
    inside = order.launch[loop.edges[0] : loop.edges[-1]]
    replays = np.count_nonzero(work.launches.is_replay[inside])
    if len(work.replays.names) == 1 and (
        replays == len(inside) == len(loop.alike) or replays == 0 < len(work.replays) - 1
    ):
        return None
    is_cut_off = _stops_in_a_turn(loop, order)
    edges = np.union1d(loop.edges, [len(order)]) if is_cut_off else loop.edges
    return InferredSteps(ranges_between(work.trace, work.launches, order.launch, edges), is_cut_off)


def _stops_in_a_turn(turns: Turns, order: LaunchOrder) -> bool:
    """Whether the trace's last launches are just the start of a turn."""
    *_, previous, start = turns.edges[turns.edges < len(order)].tolist()
    rest = order.symbol[start:]
    is_short = len(rest) < start - previous and order.events_before[-1] - order.events_before[start] < turns.size
    was_seen = not turns.alike[-1] and turns.edges[-1] == len(order)  # as a whole turn of a shorter kind
    return bool(is_short and not was_seen and np.array_equal(rest, order.symbol[previous : previous + len(rest)]))


class _Judge:
    def __init__(self, work: LaunchWork, order: LaunchOrder) -> None:
        self._work, self._order = work, order
        self._helpers = work.is_in("convolution") & work.is_named(_HELPER_KERNEL)
        self._recurs = np.bincount(order.symbol) > 1
        self._updates, self._tokens = self._starts_of(work.optimizes), self._starts_of(work.picks_token)
        # Each sign is the sorted places at which it happens.
        loss = work.runs(work.is_named(_LOSS_KERNEL))
        self._signs = [self._updates, *map(self._starts_of, (work.embeds, loss))]
        self._signs += [self._backward_passes(), *self._module_calls()]
        self._signs = [places for places in self._signs if len(places)]
        # These also prove a pass. But a trace may have one outside its loop, so they never disprove one.
        self._hints = [*self._replays_by_graph(), *self._step_ranges(), self._tokens]
        recurring = [places for places in (*self._signs, *self._hints) if len(places) > 1]
        trimmed = map(self._without_set_up, filter(self._may_be_loop, repetitions(work, order, recurring[:16])))
        batches = order.places_at(work.named(Role.RANGE, lambda name: "DataLoader" in name))
        self._candidates = _outermost_first(list(trimmed), order, batches)

    def loop(self) -> Turns | None:
        """The outermost repetition that is no series of layers. But an epoch, say, gives way to the steps in it."""
        if sweep := self._sweep():
            return sweep
        chosen: Turns | None = None
        layer_size = 0
        for candidate in self._candidates:
            if chosen:
                chosen = candidate if self._gives_way(chosen, candidate) else chosen
            elif (verdict := self._verdict(candidate)) is _Verdict.LAYERS:
                if len(candidate.alike) > 3 and candidate.alike.mean() >= _NEARLY_ALL:
                    layer_size = max(layer_size, candidate.size)
            elif verdict is _Verdict.PASSES or candidate.size * ALIKE > layer_size:  # else a part of a layer
                chosen = candidate
        return chosen

    def _sweep(self) -> Turns | None:
        """A turn for each replay, where one graph is replayed again and again and then the next, as in a benchmark."""
        work, order = self._work, self._order
        places = np.flatnonzero(work.launches.is_replay[order.launch])
        graph = order.symbol[places]
        times = np.unique(graph, return_counts=True)[1]
        if len(times) < 2 or times.min() < 3 or np.count_nonzero(run_starts(graph)) > len(times):
            return None
        turns = cut_at(places, order)
        if not turns or 2 * work.duration[order.launch[places]].sum() < order.time_before[-1]:
            return None
        # Graphs without ids may be those of like layers, one sort after another. Their pass has its signs elsewhere.
        is_known = work.trace.gpu.graph_id[work.launches.first[order.launch[places]]].all() or all(work.replays.match)
        if not is_known and not self._has_sign(turns):
            return None
        return turns

    def _may_be_loop(self, turns: Turns) -> bool:
        """Passes may differ in length as they like, as an engine's do. Anything else must be regular."""
        usual = _usual_turn(turns, self._order)
        if self._recurs[self._order.symbol[turns.edges[usual] : turns.edges[usual + 1]]].mean() < 0.5:
            return False
        if turns.coverage >= _LEAST_COVERAGE and turns.alike.sum() >= 2:
            return bool(turns.alike.mean() >= 0.5)
        before = self._order.events_before
        sizes = np.diff(before[turns.edges])
        is_most = sizes.sum() >= _LEAST_COVERAGE * before[-1] and 2 * sizes.max() < sizes.sum()
        return bool(is_most and 10 * sizes.min() > turns.size and self._has_sign(turns))

    def _without_set_up(self, turns: Turns) -> Turns:
        """The anchor may also occur before the loop. An unlike first turn is a step only if it runs the model."""
        turns = self._after_the_capture(turns)
        if turns.alike[0]:
            return turns
        is_product = self._work.is_in(*PRODUCTS)
        usual = self._signatures_in(turns, _usual_turn(turns, self._order))[is_product].sum()
        first = int(turns.alike.argmax())
        while first and usual and 2 * self._signatures_in(turns, first - 1)[is_product].sum() >= usual:
            first -= 1
        return turns._replace(edges=turns.edges[first:], alike=turns.alike[first:])

    def _after_the_capture(self, turns: Turns) -> Turns:
        """Before a loop of replays, a turn with no product only prepares the graph. The turns up to it are no steps."""
        work, launch = self._work, self._order.launch
        replays = turns.holds(np.flatnonzero(work.launches.is_replay[launch]))
        if not (first := int(replays.argmax())) or replays.mean() < _NEARLY_ALL:
            return turns
        has_product = turns.holds(np.flatnonzero(work.runs(work.is_in(*PRODUCTS))[launch]))
        if has_product[:first].all() or not has_product[first:].all() or turns.alike[first:].sum() < 2:
            return turns
        first = int(np.flatnonzero(~has_product)[-1]) + 1
        return turns._replace(edges=turns.edges[first:], alike=turns.alike[first:])

    def _gives_way(self, outer: Turns, inner: Turns) -> bool:
        if inner.size * ALIKE > outer.size:  # the same loop, cut at another anchor
            return False
        is_short_pass = self._short_passes(inner)
        before = self._order.events_before
        coverage = inner.coverage + np.diff(before[inner.edges])[is_short_pass].sum() / before[-1]
        if (inner.alike | is_short_pass).mean() < _NEARLY_ALL or coverage < _NEARLY_ALL * outer.coverage:
            return False
        is_optimizers = _in_each(outer, self._updates) and len(self._updates) < _EPOCH_UPDATES * len(outer.alike)
        if is_optimizers and not _in_each(inner, self._updates):  # micro-batches
            return False
        # A step may make two passes, as in a GAN. But two steps also form a pair if a library takes turns with kernels.
        if 2.5 * inner.size > outer.size and not _in_each(inner, self._tokens) and not self._repeats_exactly(inner):
            return False
        if (verdict := self._verdict(inner)) is not _Verdict.LIKELY_STEPS:
            return verdict is _Verdict.PASSES
        # Layers lie within passes, and each pass has equally many. Other turns were only grouped by chance.
        counts = np.diff(np.searchsorted(inner.edges, outer.edges))
        if np.bincount(counts).max() < _NEARLY_ALL * len(counts) or outer.coverage < _NEARLY_ALL * coverage:
            return True
        # A loop that logs in every tenth turn, say: the outer turns add no product to the inner ones.
        theirs, its = (self._signatures_in(each, _usual_turn(each, self._order)) for each in (outer, inner))
        adds_products = theirs[(its == 0) & self._work.is_in(*PRODUCTS)].any()
        return not adds_products and not self._has_sign(outer) and self._holds_layers(inner)

    def _short_passes(self, turns: Turns) -> Bools:
        """The turns that are shorter than most but have their sign, as an epoch's validation batches do."""
        has_sign = np.zeros(len(turns.alike), bool)
        for places in self._signs:
            has_sign |= turns.holds(places) & _in_each(turns, places)
        return has_sign & ~turns.alike & (np.diff(self._order.events_before[turns.edges]) < turns.size)

    def _verdict(self, turns: Turns) -> _Verdict:
        if self._has_sign(turns):
            # Two like halves of a pass, such as an encoder and a decoder, can share a sign by chance.
            return _Verdict.PASSES if len(turns.alike) > 2 or self._are_equal(turns) else _Verdict.LAYERS
        if self._signs or len(turns.alike) < 3 or not self._do_like_work(turns) or self._replays_anew(turns):
            return _Verdict.LAYERS
        usual = self._signatures_in(turns, _usual_turn(turns, self._order))
        products = int(usual[self._work.is_in(*PRODUCTS) & ~self._helpers].sum())
        if not products and self._signatures(0, len(self._order))[self._work.is_in(*PRODUCTS)].any():
            return _Verdict.LAYERS  # a loop over a model's parameters, say
        is_small = products < _MORE_THAN_A_LAYER and not self._holds_layers(turns)
        if self._are_named_as_layers(turns, is_small) or len(turns.alike) * turns.size < _LEAST_EVENTS:
            return _Verdict.LAYERS
        looks_like_layer = is_small and self._looks_like_layer(turns, usual)
        if len(turns.alike) > _MORE_THAN_LAYERS or products >= _MORE_THAN_A_LAYER:
            is_loop = True
        elif any(_in_each(turns, places) for places in self._breaks):
            is_loop = not (looks_like_layer and self._has_ends(turns))
        else:
            is_loop = not looks_like_layer and not self._has_ends(turns)
        return _Verdict.LIKELY_STEPS if is_loop else _Verdict.LAYERS

    def _has_sign(self, turns: Turns) -> bool:
        if any(_in_each(turns, places) for places in (*self._signs, *self._hints)):
            return True
        usual = self._signatures_in(turns, _usual_turn(turns, self._order))
        return bool(usual[self._work.is_in("attention")].max(initial=0) >= _MANY_ATTENTIONS)

    def _replays_anew(self, turns: Turns) -> bool:
        """Whether each turn has a graph that is replayed nowhere else, as the pieces of one pass do."""
        is_replay = self._work.launches.is_replay[self._order.launch]
        return _in_each(turns, np.flatnonzero(is_replay & ~self._recurs[self._order.symbol]))

    def _are_named_as_layers(self, turns: Turns, is_small: bool) -> bool:
        """Whether each turn has a range such as `blocks.7` of its own or, if it is small, any range such as `block`."""
        ranges = concatenate([self._work.named(role, _LAYER_RANGE.search) for role in (Role.RANGE, Role.LABEL)])
        if not is_small:
            ranges = select(ranges, 2 * np.bincount(ranges.name)[ranges.name] < len(turns.alike))
        return _in_each(turns, self._order.places_at(ranges))

    def _are_equal(self, turns: Turns) -> bool:
        """Of two turns. If a sign comes at another distance than their length, one of them is only part of a pass."""
        length = int(turns.edges[1] - turns.edges[0])
        pairs = [places for places in self._signs if len(places) == 2 and turns.holds(places).all()]
        if any(abs(later - earlier - length) > _SAME_LENGTH * length for earlier, later in pairs):
            return False
        first, second = (self._signatures_in(turns, turn) for turn in (0, 1))
        return bool(np.minimum(first, second).sum() >= _NEARLY_ALL * max(first.sum(), second.sum()))

    def _do_like_work(self, turns: Turns) -> bool:
        """Whether the turns of like length also run like kernels. The middle one is set beside those at each end."""
        alike = np.flatnonzero(turns.alike)
        count = _SHORT_TURNS_COMPARED if turns.size < _LEAST_EVENTS else 1
        middle, *others = (
            np.bincount(self._work.family, self._signatures_in(turns, turn))
            for turn in (alike[len(alike) // 2], *alike[:count], *alike[-count:])
        )
        return all(np.minimum(middle, other).sum() * ALIKE**2 >= middle.sum() for other in others)

    def _looks_like_layer(self, turns: Turns, usual: Ints) -> bool:
        """A layer has weights, and puts something between each product and the next: a norm, or an activation."""
        work = self._work
        with_weights = int(usual[work.is_in("gemm", "convolution", "moe")].sum())
        if not with_weights or usual[work.is_in("attention", "normalization")].any():
            return with_weights > 0
        return _in_each(turns, self._layer_ops) and usual[~work.is_in("copy")].sum() >= 2 * with_weights

    @functools.cached_property
    def _layer_ops(self) -> Ints:
        """A model's products come from modules. A benchmark's more often come from a bare `matmul`."""
        return self._order.places_at(self._work.named(Role.OP, _LAYER_OPS.__contains__))

    def _has_ends(self, turns: Turns) -> bool:
        """Whether the trace has what a model has around its layers: another product, or other work at both ends.

        A trace that stops in the middle of a turn may have those ends beyond it.
        """
        work, edges = self._work, turns.edges
        if _stops_in_a_turn(turns, self._order):
            return True
        # The last turn may hold the start of what follows it.
        is_foreign = self._signatures(edges[0], edges[-2]) == 0
        before, after = self._signatures(0, edges[0]), self._signatures(edges[-2], len(self._order))
        if (before + after)[is_foreign & work.is_in(*PRODUCTS)].any():
            return True
        is_foreign &= ~work.is_named(_SET_UP_KERNEL)
        return bool(before[is_foreign].any() and after[is_foreign].any())

    def _holds_layers(self, turns: Turns) -> bool:
        """Whether most of each turn is a repetition too, of three or more parts that each look like a layer."""
        return any(
            len(inner.alike) >= 3 * len(turns.alike)
            and inner.size >= 3
            and self._repeats_exactly(inner)
            and self._looks_like_layer(inner, self._signatures_in(inner, _usual_turn(inner, self._order)))
            for inner in self._candidates
        )

    def _repeats_exactly(self, turns: Turns) -> bool:
        """Whether the usual turn and the next launch kernels of the same families, in the same order."""
        work, turn = self._work, _usual_turn(turns, self._order)
        start, stop = turns.edges[turn : turn + 2]
        first_events = work.launches.first[self._order.launch[start : 2 * stop - start]]
        family = work.family[work.trace.gpu.signature[first_events]]
        return np.array_equal(family[: stop - start], family[stop - start :])

    @functools.cached_property
    def _breaks(self) -> list[Ints]:
        """What comes between steps more often than between layers: synchronisations, and copies to or from the host."""
        work, order = self._work, self._order
        with_host = np.array([bool(re.search("HtoD|DtoH|Host", each.name)) for each in work.trace.signatures], bool)
        copies = np.flatnonzero(work.runs(with_host & work.is_in("copy"))[order.launch])
        ranges = work.trace.cpu[Role.RANGE]
        rows = [outermost(ranges, own) for _, own in groups(ranges.thread)]
        outer = select(ranges, np.concatenate([ints([]), *rows]))
        replays = np.flatnonzero(work.launches.is_replay[order.launch])
        # A synchronisation ends the turn of the launch before it.
        return [order.places_at(work.trace.cpu[Role.SYNC]) - 1, copies, order.places_at(outer), replays]

    def _starts_of(self, chosen: Bools) -> Ints:
        """The places at which a run of the `chosen` launches begins."""
        in_order = chosen[self._order.launch]
        return np.flatnonzero(in_order & run_starts(in_order.view(np.int8)))

    def _module_calls(self) -> list[Ints]:
        """For each outermost module. The profiler numbers the modules of a class, so no two layers share a name."""
        modules = self._work.trace.cpu[Role.MODULE]
        rows = [outermost(modules, own) for _, own in groups(modules.thread)]
        outer = select(modules, np.concatenate([ints([]), *rows]))
        return [self._order.places_at(select(outer, own)) for _, own in groups(outer.name)]

    def _replays_by_graph(self) -> list[Ints]:
        """For each graph that is known by an id or a name. Like kernels may be those of a graph for each layer.

        Graphs that come in no fixed order, as those of several batch sizes do, count as one.
        """
        work, replays = self._work, self._work.replays
        has_name = np.array([bool(match and match.name) for match in replays.match], bool)
        is_known = np.zeros(len(work.launches), bool)
        is_known[replays.launch] = has_name | (work.trace.gpu.graph_id[work.launches.first[replays.launch]] > 0)
        places = np.flatnonzero(is_known[self._order.launch])
        graph = self._order.symbol[places]
        if not _is_in_a_fixed_order(graph):
            return [places]
        return sorted((places[own] for _, own in groups(graph)), key=len, reverse=True)[:8]

    def _step_ranges(self) -> list[Ints]:
        """For each name, less its digits. A DataLoader's range and the optimizer's would together cut a step in two."""
        ranges = concatenate([self._work.named(role, _STEP_RANGE.search) for role in (Role.RANGE, Role.LABEL)])
        names = (re.sub(r"\d", "", self._work.trace.names[name]) for name in ranges.name.tolist())
        places = [self._order.places_at(select(ranges, own)) for _, own in groups(Interner[str]().numbers(names))]
        return sorted(places, key=len, reverse=True)[:8]

    def _backward_passes(self) -> Ints:
        """Where each begins. Only a forward product ends one: the adds that gather gradients may not look backward."""
        work = self._work
        is_product = work.runs(work.is_in(*PRODUCTS))
        places = np.flatnonzero((work.backward | is_product | ~is_product.any())[self._order.launch])
        is_backward = work.backward[self._order.launch[places]]
        starts: Ints = places[is_backward & run_starts(is_backward.view(np.int8))]
        return starts

    def _signatures_in(self, turns: Turns, turn: int) -> Ints:
        return self._signatures(turns.edges[turn], turns.edges[turn + 1])

    def _signatures(self, start: int, stop: int) -> Ints:
        """How many events of each signature were launched between two places."""
        launches, trace = self._work.launches, self._work.trace
        chosen = self._order.launch[start:stop]
        count = launches.count[chosen].astype(np.int64)
        rows = np.repeat(launches.first[chosen] - (np.cumsum(count) - count), count) + np.arange(count.sum())
        return np.bincount(trace.gpu.signature[rows], minlength=len(trace.signatures))


def _in_each(turns: Turns, places: Ints) -> bool:
    return len(places) >= _NEARLY_ALL * len(turns.alike) and bool(turns.holds(places).mean() >= _NEARLY_ALL)


def _is_in_a_fixed_order(graph: Ints) -> bool:
    """Whether nearly every replay is followed by the graph that most often follows its own."""
    as_usual = sum(int(np.bincount(graph[1:][own]).max()) for _, own in groups(graph[:-1]))
    return as_usual >= _NEARLY_ALL * (len(graph) - 1)


def _usual_turn(turns: Turns, order: LaunchOrder) -> int:
    return int(np.argmax(np.diff(order.events_before[turns.edges]) == turns.size))


def _outermost_first(found: list[Turns], order: LaunchOrder, batches: Ints) -> list[Turns]:
    """By the length of a turn. Of those that cut the same loop, the one that finds most of its turns comes first.

    Next in weight is whether its turns begin at `batches`, the places at which a DataLoader has given one.
    """

    def rank(turns: Turns) -> tuple[int, ...]:
        is_cut_off = _stops_in_a_turn(turns, order)
        whole = int(turns.alike.sum()) - (is_cut_off and turns.edges[-1] == len(order))
        end = len(order) if is_cut_off else int(turns.edges[-1])
        scraps = np.count_nonzero(4 * np.diff(order.events_before[turns.edges]) < turns.size)
        is_off_batch = 2 * np.isin(turns.edges, batches).sum() < len(turns.edges)
        return (
            -int(whole),
            int(scraps),
            is_off_batch,
            -end,
            is_cut_off,
            int(turns.edges[0]),
            len(turns.alike),
            turns.offset,
        )

    ordered: list[Turns] = []
    rest = sorted(found, key=lambda each: -each.size)
    while rest:
        same = [each for each in rest if each.size * ALIKE > rest[0].size]
        ordered += sorted(same, key=rank)
        rest = rest[len(same) :]
    return ordered
