"""Names each GPU event by its op, shapes and dtypes, as `--by shape` shows them."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.events import event_table
from trace_tools.analyse.roofline.calls import CountedCalls, counted_calls
from trace_tools.analyse.roofline.collectives import exchange_of, ranges_around
from trace_tools.analyse.roofline.formulas import describe
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.timeline.ops import arguments
from trace_tools.model.labelmap import OpCall
from trace_tools.util.arrays import Bools, Interner, Ints, ints, take

NO_SHAPE = "(op not recorded)"
_C10D_RANGE = re.compile(r"[nx]ccl:")


class EventShapes(NamedTuple):
    names: list[str]
    #: For each event, an index into `names`.
    of_event: Ints
    #: True for one event of each call, which may run several kernels.
    begins_call: Bools


def by_shape(labelled: LabelledTrace) -> EventShapes:
    return event_shapes(labelled, labelled.once(counted_calls))


def event_shapes(labelled: LabelledTrace, calls: CountedCalls) -> EventShapes:
    """The op is the one whose formula counts, else the innermost."""
    tree = calls.tree
    names: Interner[str] = Interner()
    row = np.where(calls.of_event >= 0, calls.of_event, tree.of_event)
    of_description = names.numbers(map(describe, tree.descriptions, calls.works))
    of_event = take(of_description[tree.description], row, names[NO_SHAPE])
    _name_by_c10d_range(labelled, of_event, names)
    collectives = event_table(labelled).collective
    is_collective = ~collectives.equals(None)
    of_collective = names.numbers(exchange_of(each).description if each else NO_SHAPE for each in collectives.values)
    of_event = np.where(is_collective, of_collective[collectives.codes], of_event)
    begins_call = (row < 0) | is_collective
    begins_call[np.unique(row, return_index=True)[1]] = True
    return EventShapes(list(names), of_event, begins_call)


def _name_by_c10d_range(labelled: LabelledTrace, of_event: Ints, names: Interner[str]) -> None:
    """In older traces the op of every collective is `record_param_comms`. The range inside it says which it is."""
    trace = labelled.trace
    says_nothing = np.array([name.startswith("record_param_comms") for name in names], bool)
    events = np.flatnonzero(says_nothing[of_event])
    if len(events):
        ranges, found = ranges_around(labelled, events, _C10D_RANGE)

        @functools.cache
        def number(name: int, inputs: int) -> int:
            return names[describe(OpCall(trace.names[name], arguments(*trace.op_inputs[inputs])), None)]

        of_range = ints(map(number, ranges.name.tolist(), ranges.inputs.tolist()))
        of_event[events[found >= 0]] = of_range[found[found >= 0]]
