"""What a diff needs of one process beyond a summary: the time of each kernel under each label, in each step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trace_tools.analyse.elapsed.account import NOT_SELECTED, Floats, Tally
from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.analyse.metrics.idle import sweep_steps
from trace_tools.model.paths import Path
from trace_tools.read import header
from trace_tools.util.arrays import Bools, Ints, narrow, run_starts, windows


class StepKernels(NamedTuple):
    """A *site* is a kernel's name at a path. The last site stands for all the events that are not compared."""

    paths: list[Path]
    names: list[str]
    communicates: Bools
    computes: Bools
    #: A row for each site in each step that it ran in: its events, their duration, their own time, and the longest.
    site: Ints
    step: Ints
    events: Ints
    time: Ints
    own_time: Ints
    longest: Ints
    #: For each site, the sum of the squares of its events' own times.
    squares: Floats
    #: Each site's wall time in each step's window.
    wall: Tally[int]
    #: Of the software that the trace names, as in `{"CUDA runtime": "12080"}`.
    versions: dict[str, str]


def step_kernels(events: GroupedEvents) -> StepKernels:
    trace, table, steps = events.labelled.trace, events.table, events.selected.steps
    gpu, names = trace.gpu, table.name.values

    def keys(rows: slice) -> Ints:
        return events.path[rows].astype(np.int64) * len(names) + table.name.codes[rows]

    known = np.unique(np.concatenate([np.zeros(0, np.int64), *(np.unique(keys(rows)) for rows in windows(len(gpu)))]))
    known = known[known < events.tree.outside * len(names)]
    site, step = np.empty(len(gpu), np.int32), events.labelled.launches.per_event(steps.of_launch)
    signature, squares = np.zeros(len(known) + 1, np.intp), np.zeros(len(known) + 1)
    parts: list[tuple[Ints, ...]] = [(np.zeros(0, np.int64),) * 5]
    for rows in windows(len(gpu)):
        site[rows] = np.searchsorted(known, keys(rows))
        signature[site[rows]] = gpu.signature[rows]
        kept = site[rows] < len(known)
        time, own = (column[rows][kept].astype(np.int64) for column in (gpu.duration, table.own_time))
        squares += np.bincount(site[rows][kept], own.astype(np.float64) ** 2, len(squares))
        cell = site[rows][kept].astype(np.int64) * len(steps) + step[rows][kept]
        parts += [_merged(cell, np.ones_like(cell), time, own, own)]
    cell, count, time, own, longest = _merged(*map(np.concatenate, zip(*parts, strict=True)))
    is_site = np.arange(len(known) + 1) < len(known)
    return StepKernels(
        paths=[*(events.paths.parts[key // len(names)] for key in known.tolist()), NOT_SELECTED],
        names=[*(names[key % len(names)] for key in known.tolist()), ""],
        communicates=np.append(table.signature_communicates, False)[signature] & is_site,
        computes=np.append(table.signature_computes, False)[signature] & is_site,
        site=narrow(cell // max(len(steps), 1)),
        step=narrow(cell % max(len(steps), 1)),
        events=narrow(count),
        time=time,
        own_time=own,
        longest=longest,
        squares=squares,
        wall=events.once(sweep_steps).tally(range(len(known) + 1), site, each_step=True),
        versions=header.versions(trace.header),
    )


def _merged(cell: Ints, *columns: Ints) -> tuple[Ints, ...]:
    """The rows of one cell as one. Of the last column it keeps the largest value, and of the others the sum."""
    order = np.argsort(cell, kind="stable")
    first = np.flatnonzero(run_starts(cell[order]))
    *summed, largest = (column[order] for column in columns)
    return cell[order[first]], *(np.add.reduceat(each, first) for each in summed), np.maximum.reduceat(largest, first)
