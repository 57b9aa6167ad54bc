"""The stretches of GPU events in which blocks are looked for: one step, one device and one entry of one label each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.replays import Replays, is_one_event_for_a_graph
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.categories import event_category
from trace_tools.model.trace import Trace, stream_of_lane
from trace_tools.util.arrays import Bools, Ints, narrow, run_starts

#: A shorter stretch cannot hold a repetition that is more than chance. Skipping those saves a search per small range.
_SHORTEST = 12
#: A stretch goes on past events of other labels, such as those of FSDP's range before each layer, if this share of the
#: events that it spans are its own. With less than half, it is the leftovers of labelled layers, and no layers itself.
_LEAST_OWN_SHARE = 0.55
#: An interruption of more events than this ends a stretch in any case. No range inside a layer has so many kernels,
#: but a backward pass or an optimizer between two forward passes does.
_LONG_INTERRUPTION = 128


class Stretch(NamedTuple):
    #: Rows of GPU events, in running order.
    rows: Ints
    #: The row of its step, or -1.
    step: int
    #: The events of other labels that run in between, and for each the index in `rows` of the last event before it.
    others: Ints
    others_follow: Ints


def find_stretches(
    trace: Trace, launches: Launches, replays: Replays, step_of_launch: Ints, entry_of_launch: Ints
) -> Iterator[Stretch]:
    """Each event gets a number, its key, which is the same for events that may be in one stretch.

    Say the keys in running order are `a a b a a a b b b b b b a`. The first `b` only interrupts the `a`s around it.
    The last `a` is cut off from those, as with it too few of the events that they span would be their own.
    """
    gpu = trace.gpu
    key = launches.per_event(_key_of_launch(trace, launches, step_of_launch, entry_of_launch))
    _keep_scopes_apart(key, launches, replays)
    order = _running_order(trace, launches, replays)
    device = np.unique([str(lane.device) for lane in trace.lanes], return_inverse=True)[1].astype(np.int16)
    if device.any():
        key = key * (device.max() + 1) + device[gpu.lane]
        order = order[np.argsort(device[gpu.lane[order]], kind="stable")]

    # Events with one key are a stretch, but for where too many others come between them.
    key = key[order]
    place = np.argsort(key, kind="stable").astype(np.int32)
    begins = run_starts(key[place])
    del key
    interruption = np.diff(place, prepend=place[:1]) - 1
    first, count, is_mostly_own = _pieces(begins | (interruption > _LONG_INTERRUPTION), place)
    begins[first] = True
    begins |= (interruption > 0) & np.repeat(~is_mostly_own, count)
    first, count, is_mostly_own = _pieces(begins, place)
    kept = np.flatnonzero((count >= _SHORTEST) & is_mostly_own)
    kept = kept[np.argsort(place[first[kept]])]
    step = step_of_launch[launches.of_events(order[place[first[kept]]])]
    for begin, length, row in zip(first[kept].tolist(), count[kept].tolist(), step.tolist(), strict=True):
        own = place[begin : begin + length]
        is_other = np.ones(own[-1] - own[0] + 1, bool)
        is_other[own - own[0]] = False
        others = np.flatnonzero(is_other) + own[0]
        yield Stretch(order[own], row, order[others], np.searchsorted(own, others) - 1)


def _pieces(begins: Bools, place: Ints) -> tuple[Ints, Ints, Bools]:
    """Where each piece begins, its length, and whether enough of the events that it spans are its own."""
    first = np.flatnonzero(begins)
    count = np.diff(first, append=len(place))
    return first, count, count >= _LEAST_OWN_SHARE * (place[first + count - 1] - place[first] + 1)


def _key_of_launch(trace: Trace, launches: Launches, step: Ints, entry: Ints) -> Ints:
    alone = _replays_that_stand_alone(trace, launches, step)
    # Such a replay takes the place of a step, and so does what lies between two of them.
    section = np.where(step >= 0, step, np.cumsum(alone | np.roll(alone, 1)) + step.max() + 1)
    key: Ints = section * (int(entry.max()) + 2) + entry + 1
    # A replay that was timed as a whole shows no kernels, so it is in no block.
    whole = np.flatnonzero(is_one_event_for_a_graph(trace, launches))
    key[whole] = -1 - whole
    return key


def _replays_that_stand_alone(trace: Trace, launches: Launches, step_of_launch: Ints) -> Bools:
    """For each launch, whether it is a replay outside any step that is searched as if it were a step.

    Where attention runs eagerly, none is: an engine's graphs are then the pieces of a layer between two attentions.
    """
    alone: Bools = launches.is_replay & (step_of_launch < 0)
    if alone.any():
        eager = np.flatnonzero(np.bincount(trace.gpu.signature[launches.first[~launches.is_replay]])).tolist()
        if any(event_category(*trace.signatures[signature][:2]) == "attention" for signature in eager):
            alone[:] = False
    return alone


def _keep_scopes_apart(key: Ints, launches: Launches, replays: Replays) -> None:
    """Gives each scope of each replay a key of its own."""
    unused = int(key.max(initial=0)) + 1
    for launch, match in zip(replays.launch.tolist(), replays.match, strict=True):
        if match:
            np.copyto(key[launches.rows(launch)], match.scope.astype(np.int64) + unused, where=match.scope >= 0)
            unused += int(match.scope.max()) + 1


def _running_order(trace: Trace, launches: Launches, replays: Replays) -> Ints:
    """The events in the order of their launches, and within a replay by start.

    Parallel branches interleave differently in every replay. So all replays of the same kernels are put in the order
    of the first, and the search is made once for them all.
    """
    gpu = trace.gpu
    order = np.arange(len(gpu), dtype=np.int32)
    stream_of_event = narrow(stream_of_lane(trace))[gpu.lane]
    lowest, highest = (extreme.reduceat(stream_of_event, launches.first) for extreme in (np.minimum, np.maximum))
    places: dict[bytes, Ints] = {}
    for launch in replays.launch[(lowest != highest)[replays.launch]].tolist():
        rows = launches.rows(launch)
        by_signature = gpu.signature[rows].argsort(kind="stable")
        content = gpu.signature[rows][by_signature].tobytes()
        order[rows][places.setdefault(content, by_signature)] = by_signature + rows.start
    return order
