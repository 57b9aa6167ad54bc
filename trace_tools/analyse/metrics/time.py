"""The figures per path that are plain sums over its events."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import Paths
from trace_tools.util.arrays import Interner, Ints, windows

from ..categories import TINY_NS, is_communication, is_kernel
from ..select import Selected
from ..tree import Tree
from . import critical_path as critical
from .batches import sum_equal


def path_sums(labelled: LabelledTrace, path: Ints, tree: Tree, selected: Selected) -> dict[str, Ints]:
    """Columns with a row per path, named as in `LabelRow`; and the time in steps, and when each path first ran."""
    gpu, launches = labelled.trace.gpu, labelled.launches
    communicates, kernel = is_communication(labelled.trace), is_kernel(labelled.trace)
    eager = np.repeat(~launches.is_replay, launches.count)
    in_step = np.repeat(selected.steps.of_launch >= 0, launches.count)
    state = critical.critical_events(labelled)
    own: dict[str, Ints] = defaultdict(lambda: np.zeros(len(tree), np.int64))
    first = np.full(len(tree), np.iinfo(np.int64).max)
    for rows in windows(len(path)) if len(path) else [slice(0)]:
        at, duration = path[rows].astype(np.intp), gpu.duration[rows].astype(np.int64)
        signature = gpu.signature[rows].astype(np.intp)
        comm = communicates[signature]
        tiny = (duration < TINY_NS) & kernel[signature] & ~comm
        np.add.at(own["events"], at, 1)
        np.add.at(own["time_ns"], at, duration)
        np.add.at(own["tiny_events"], at, tiny.astype(np.int64))
        np.minimum.at(first, at, gpu.start[rows].astype(np.int64))
        for name, holds in (
            ("backward_ns", labelled.backward[rows]),
            ("outside_graph_ns", eager[rows]),
            ("critical_ns", state[rows] == critical.ON),
            ("critical_unknown_ns", state[rows] == critical.UNKNOWN),
            ("comm_ns", comm),
            ("tiny_ns", tiny),
            ("step_ns", in_step[rows]),
            ("step_comm_ns", in_step[rows] & comm),
        ):
            column = own[name]
            if holds.any():
                np.add.at(column, at, duration * holds)
    sums = {name: tree.totals(column) for name, column in own.items()}
    return sums | {"self_events": own["events"], "self_ns": own["time_ns"], "first": tree.least(first)}


def kernel_sums(
    labelled: LabelledTrace, path: Ints, paths: Paths
) -> dict[tuple[tuple[str, ...], str], tuple[int, int]]:
    """The count and time of each kernel name at exactly each path."""
    gpu = labelled.trace.gpu
    interner: Interner[str] = Interner()
    name_of = interner.numbers(signature.name for signature in labelled.trace.signatures)
    names = list(interner)
    sums: tuple[Ints, ...] = (np.zeros(0, np.int64),) * 3
    for rows in windows(len(path)):
        key = path[rows].astype(np.int64) * len(names) + name_of[gpu.signature[rows]]
        fresh = (key, np.ones(len(key), np.int64), gpu.duration[rows])
        sums = sum_equal(*map(np.concatenate, zip(sums, fresh, strict=True)))
    return {
        (paths.parts[key // len(names)], names[key % len(names)]): (events, time)
        for key, events, time in np.stack(sums, axis=1).tolist()
        if key // len(names) < len(paths)
    }
