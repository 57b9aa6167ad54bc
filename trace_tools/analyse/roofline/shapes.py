"""Names each GPU event by its op, shapes and dtypes, as `--by shape` shows them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.util.arrays import Bools, Interner, Ints, take

from .calls import CountedCalls, counted_calls
from .collectives import exchange_of
from .formulas import describe

NO_SHAPE = "(op not recorded)"


class EventShapes(NamedTuple):
    names: list[str]
    #: For each event, an index into `names`.
    of_event: Ints
    #: True for one event of each call, which may run several kernels.
    begins_call: Bools


def by_shape(labelled: LabelledTrace) -> EventShapes:
    return event_shapes(labelled, counted_calls(labelled))


def event_shapes(labelled: LabelledTrace, calls: CountedCalls) -> EventShapes:
    """The op is the one whose formula counts, else the innermost."""
    trace, tree = labelled.trace, calls.tree
    names: Interner[str] = Interner()
    row = np.where(calls.of_event >= 0, calls.of_event, tree.of_event)
    of_description = names.numbers(map(describe, tree.descriptions, calls.works))
    of_event = take(of_description[tree.description], row, names[NO_SHAPE])
    of_collective = names.numbers(exchange_of(collective).description for collective in trace.collectives)
    of_event = np.where(trace.gpu.collective >= 0, take(of_collective, trace.gpu.collective), of_event)
    begins_call = (row < 0) | (trace.gpu.collective >= 0)
    begins_call[np.unique(row, return_index=True)[1]] = True
    return EventShapes(list(names), of_event, begins_call)
