"""Sorts steps that no engine describes into kinds by the work that they do, and finds the cycle of those kinds.

Steps are of one kind unless their work plainly differs. Other kernels for the same job, or the same kernels taking
longer, make no other kind.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.steps.marked import StepRanges
from trace_tools.attribute.steps.work import LaunchWork, plain_name
from trace_tools.model.op_info import is_bookkeeping
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Bools, Ints, groups, run_starts, windows

#: Steps are of one kind if they have this share of their kernels in common, counted by family...
_LEAST_IN_COMMON = 2 / 3
#: ...and if neither spends more than this share of its time in a family that the other lacks.
_MOST_OF_ITS_OWN = 0.1
#: A step on other sizes, such as a prefill, is a kind of its own if its kernels take this much more or less time.
_OTHER_SIZE = 1.5
#: With more kinds than this, steps just vary.
_MOST_KINDS = 6
#: The families of kernels that are told apart. The rest share the last.
_MOST_FAMILIES = 32
_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]{0,23}")


class _Profiles(NamedTuple):
    """What each step does."""

    #: A row per step and a column per family: the number of its events, and their time.
    events: Ints
    time: Ints
    optimizes: Bools
    goes_backward: Bools


def step_kinds(work: LaunchWork, ranges: StepRanges, is_whole: Bools, has_one_off_work: Bools) -> tuple[str, ...]:
    """The name of each step's kind, or empty strings if there is only one."""
    count = len(ranges.number)
    if np.count_nonzero(is_whole) < 2:
        return ("",) * count
    profiles = _profiles(work, ranges)
    if by_graph := _named_for_their_graphs(work, ranges, profiles, is_whole):
        return by_graph
    kind = _sorted_into_kinds(profiles, is_whole, _is_of_other_size(work, ranges, profiles, is_whole))
    if kind.any():
        _join_warm_up(kind, work, ranges, profiles, has_one_off_work, is_whole)
    if not kind.any():
        return ("",) * count
    names = _names(kind, work, ranges, profiles, is_whole)
    return tuple(names[each] for each in kind.tolist())


def _profiles(work: LaunchWork, ranges: StepRanges) -> _Profiles:
    gpu, count = work.trace.gpu, len(ranges.number)
    family = np.minimum(work.family, _MOST_FAMILIES - 1)
    width = int(family.max()) + 1
    step = work.launches.per_event(ranges.of_launch.astype(np.int32))
    # The spare row at -1 takes the events of no step.
    events, time = np.zeros((2, (count + 1) * width), np.int64)
    for rows in windows(len(gpu)):
        cell = step[rows].astype(np.intp) * width + family[gpu.signature[rows]]
        np.add.at(events, cell, 1)
        np.add.at(time, cell, gpu.duration[rows].astype(np.int64))
    events, time = (table.reshape(-1, width)[:-1] for table in (events, time))
    return _Profiles(events, time, ranges.holding(work.optimizes), ranges.holding(work.backward))


def _named_for_their_graphs(
    work: LaunchWork, ranges: StepRanges, profiles: _Profiles, is_whole: Bools
) -> tuple[str, ...] | None:
    """The kinds of a program that picks one of a few graphs for each step, as by batch size. None for any other."""
    replays, step = work.replays, ranges.of_launch[work.replays.launch].astype(np.intp)
    count = np.bincount(step + 1, minlength=len(is_whole) + 1)[1:]
    if count[is_whole].max() != 1 or profiles.optimizes[is_whole].any() != profiles.optimizes[is_whole].all():
        return None
    # The spare row at -1 takes the replays of no step.
    graph = np.full(len(is_whole) + 1, -1)
    graph[step] = replays.graph
    rows = np.flatnonzero(is_whole & (count == 1))
    times = [np.median(profiles.time[rows[own]].sum(axis=1)) for _, own in groups(graph[rows])]
    if len(times) > _MOST_KINDS or max(times) <= _OTHER_SIZE * min(times):
        return None
    # A graph that has no name is called `(graph id 2)` or `(graph 1: 40 events)`.
    names = [re.sub(r"^\((graph[^:)]*).*", r"\1", name) for name in replays.names] + ["eager"]
    most_common = int(np.bincount(graph[rows]).argmax())
    return tuple(names[each] for each in np.where(is_whole, graph[:-1], most_common).tolist())


def _is_of_other_size(work: LaunchWork, ranges: StepRanges, profiles: _Profiles, is_whole: Bools) -> Bools:
    """The steps whose time is unusual, and mostly spent in kernels and grids that the usual steps do not have."""
    time = profiles.time.sum(axis=1)
    median = np.median(time[is_whole])
    is_unusual: Bools = is_whole & ((time > _OTHER_SIZE * median) | (time * _OTHER_SIZE < median))
    if not is_unusual.any():
        return is_unusual
    gpu, launches = work.trace.gpu, work.launches
    is_usual_signature = np.zeros(len(work.trace.signatures), bool)
    usual = np.flatnonzero(is_whole & ~is_unusual)
    # One usual step is held out as a control. If even its grids are its own, sizes vary from step to step.
    control, usual = usual[1:][-1:], usual[: max(len(usual) - 1, 1)]
    is_usual_launch = np.isin(ranges.of_launch, usual)
    is_usual_signature[gpu.signature[np.repeat(is_usual_launch, launches.count)]] = True
    own = np.add.reduceat(gpu.duration * ~is_usual_signature[gpu.signature], launches.first, dtype=np.int64)
    has_own_grids = 2 * np.bincount(ranges.of_launch + 1, own, len(time) + 1)[1:] > time
    is_unusual &= has_own_grids
    is_rare = 4 * is_unusual.sum() <= max(is_whole.sum(), 4)
    return is_unusual if is_rare and not has_own_grids[control].any() else np.zeros(len(time), bool)


def _sorted_into_kinds(profiles: _Profiles, is_whole: Bools, is_of_other_size: Bools) -> Ints:
    """A number for each step's kind, from 0 for the most common. A step that is not whole gets 0."""
    events, time = profiles.events, profiles.time
    traits = profiles.optimizes + 2 * profiles.goes_backward + 4 * is_of_other_size
    kind = np.zeros(len(traits), np.int64)
    rest = np.flatnonzero(is_whole)
    for number in range(_MOST_KINDS):
        # A step of middling length stands for the kind.
        sizes = events[rest].sum(axis=1)
        model = rest[np.lexsort((sizes, traits[rest]))[len(rest) // 2]]
        in_common = np.minimum(events[rest], events[model]).sum(axis=1) / np.maximum(sizes, events[model].sum())
        only_theirs = time[rest] @ (events[model] == 0) / np.maximum(time[rest].sum(axis=1), 1)
        only_its = (events[rest] == 0) @ time[model] / max(time[model].sum(), 1)
        # One kernel more or fewer says nothing, however few a step has.
        in_common[np.abs(events[rest] - events[model]).sum(axis=1) <= 1] = 1
        is_like = (in_common >= _LEAST_IN_COMMON) & (np.maximum(only_theirs, only_its) <= _MOST_OF_ITS_OWN)
        is_like &= traits[rest] == traits[model]
        kind[rest[is_like]], rest = number, rest[~is_like]
        if not len(rest):
            break
    else:
        kind = traits % 4
    rank = np.argsort(np.argsort(-np.bincount(kind[is_whole], minlength=4 + _MOST_KINDS), kind="stable"))
    ranked: Ints = rank[kind] * is_whole
    return ranked


def _join_warm_up(
    kind: Ints, work: LaunchWork, ranges: StepRanges, profiles: _Profiles, has_one_off_work: Bools, is_whole: Bools
) -> None:
    """An early step that runs a usual step's kernels and more besides, as in autotuning, is of the usual kind."""
    model = int(np.flatnonzero((kind == 0) & is_whole)[-1])
    sizes, signature = np.bincount(kind), work.trace.gpu.signature

    def signatures_in(step: int) -> Ints:
        rows = np.repeat(ranges.of_launch == step, work.launches.count)
        return np.bincount(signature[rows], minlength=len(work.trace.signatures))

    for step in range(min(int(np.argmax((kind == 0) & is_whole)), _MOST_KINDS)):
        if has_one_off_work[step] and sizes[kind[step]] <= 2 and profiles.optimizes[step] == profiles.optimizes[model]:
            usual = signatures_in(model)
            if np.minimum(signatures_in(step), usual).sum() >= _LEAST_IN_COMMON * usual.sum():
                kind[step] = 0


def _names(kind: Ints, work: LaunchWork, ranges: StepRanges, profiles: _Profiles, is_whole: Bools) -> dict[int, str]:
    """Each kind is named for what sets it apart."""
    rows_of = {number: np.flatnonzero((kind == number) & is_whole) for number in np.unique(kind).tolist()}
    optimizes, goes_backward = (
        {number: bool(trait[rows[0]]) for number, rows in rows_of.items()}
        for trait in (profiles.optimizes, profiles.goes_backward)
    )
    # In a trace that does not show backward passes, a micro-batch is told from an evaluation by being the usual step.
    micro_batches = [n for n in rows_of if not optimizes[n] and (goes_backward[n] if work.backward.any() else n == 0)]
    accumulates = any(optimizes.values()) and bool(micro_batches)
    trains = any(optimizes.values()) or any(goes_backward.values())
    makes_token = ranges.holding(work.embeds) & ranges.holding(work.picks_token)
    generates = not trains and makes_token[rows_of[0]].mean() > 0.5
    time = profiles.time.sum(axis=1)

    names: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for number, rows in rows_of.items():
        is_first = rows[0] == is_whole.argmax()
        if accumulates and (optimizes[number] or number in micro_batches):
            name = "micro-batch+optimizer" if optimizes[number] else "micro-batch"
        elif number == 0:
            name = "decode" if generates else "training" if optimizes[0] or goes_backward[0] else "regular"
        elif generates and is_first and makes_token[rows[0]] and time[rows[0]] > np.median(time[rows_of[0]]):
            name = "prefill"
        elif own_range := _range_only_in(rows, rows_of[0], work, ranges):
            name = own_range
        elif goes_backward[0] and not goes_backward[number]:
            name = "forward-only"
        elif goes_backward[number] and not goes_backward[0]:
            name = "training"
        else:
            name = "first" if is_first and len(rows) == 1 else "other"
        seen[name] += 1
        names[number] = name if seen[name] == 1 else f"{name}-{seen[name]}"
    return names


def _range_only_in(rows: Ints, usual: Ints, work: LaunchWork, ranges: StepRanges) -> str | None:
    """The name of a range, such as `evaluate`, that launches work in these steps and not in the usual ones."""
    names: dict[str, int] = {}
    times = np.sort(work.launches.time[np.isin(ranges.of_launch, rows)])
    usual_times = np.sort(work.launches.time[np.isin(ranges.of_launch, usual)])
    for role in (Role.RANGE, Role.LABEL):
        events = work.trace.cpu[role]
        start, end = events.start, events.start + events.duration
        own, others = (np.searchsorted(each, end) - np.searchsorted(each, start) for each in (times, usual_times))
        launched = np.bincount(events.name, own) * (np.bincount(events.name, others) == 0)
        names |= {plain_name(work.trace.names[name]): launched[name] for name in np.flatnonzero(launched).tolist()}
    usable = [name for name in names if _PLAIN_NAME.fullmatch(name) and not is_bookkeeping(name)]
    return max(usable, key=names.__getitem__, default=None)


def step_cycles(kinds: tuple[str, ...], is_whole: Bools) -> Ints:
    """For each step the number of its cycle, or -1. With M M O M M O M as kinds: 0 0 0 1 1 1 -1.

    Steps at either end that are not whole, or the only one of their kind, are in no cycle. In between, a step that is
    not whole may be of any kind.
    """
    cycle = np.full(len(kinds), -1)
    if not any(kinds):
        return cycle
    kind = np.unique(kinds, return_inverse=True)[1]
    sizes = np.bincount(kind[is_whole], minlength=int(kind.max()) + 1)
    recurring = np.flatnonzero(is_whole & (sizes[kind] > 1))
    if np.count_nonzero(sizes > 1) < 2:
        return cycle
    first, stop = int(recurring[0]), int(recurring[-1]) + 1
    kind, known = kind[first:stop], is_whole[first:stop]
    is_rarest = known & (kind == np.where(sizes > 1, sizes, len(kinds)).argmin())
    # A run of several such steps, as in an evaluation of ten batches, counts once.
    places = np.flatnonzero(is_rarest & run_starts(is_rarest.view(np.int8)))
    periods = np.unique(np.append(places[1:16] - places[0], np.diff(places[:16])))
    # The order must be seen twice. Half of the second time will do where that kind comes only once in a cycle.
    for period in periods[periods * (2 if len(places) > 2 else 1.5) <= len(kind)].tolist():
        if ((kind[period:] == kind[:-period]) | ~known[period:] | ~known[:-period]).all():
            whole = len(kind) // period * period
            cycle[first : first + whole] = np.arange(whole) // period
            break
    return cycle
