"""The phase of training that each GPU event belongs to, as far as the trace proves it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.timeline.autograd import autograd_nodes
from trace_tools.attribute.timeline.nesting import holders, innermost, select
from trace_tools.model import markers
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Bools, Ints, groups, take

PHASES = ("forward", "backward", "recompute", "optimizer", "unknown")
FORWARD, BACKWARD, RECOMPUTE, OPTIMIZER, UNKNOWN = range(len(PHASES))

#: torch opens such a range around `step()` and `zero_grad()` of every optimizer.
_OPTIMIZER_RANGE = "Optimizer."


def event_phases(labelled: LabelledTrace, is_optimizer_kernel: Bools) -> Ints:
    """For each event, an index into `PHASES`."""
    launches = labelled.launches
    phase = np.full(len(labelled.path), UNKNOWN, np.int8)
    # From the weakest evidence to the strongest. An optimizer's `step(closure)` holds both passes.
    phase[np.repeat(_launched_for_inference(labelled), launches.count)] = FORWARD
    _add_captured_forward(labelled, phase)
    phase[np.repeat(_launched_in_a_labelled_module(labelled), launches.count)] = FORWARD
    phase[_in_optimizer(labelled)] = OPTIMIZER
    phase[np.repeat(_launched_in_forward(labelled), launches.count)] = FORWARD
    phase[is_optimizer_kernel] = OPTIMIZER
    phase[labelled.backward] = BACKWARD
    phase[np.repeat(_recomputes(labelled), launches.count)] = RECOMPUTE
    return phase


def _launched_for_inference(labelled: LabelledTrace) -> Bools:
    """For each launch. In a trace that has ops and shows no backward pass, all eager work is forward.

    A trace without ops, as of CUDA activity alone, would not show one. A graph may hold one, but not an engine's.
    """
    trace, launches = labelled.trace, labelled.launches
    if labelled.steps.from_engine:
        return launches.thread >= 0
    if len(autograd_nodes(trace)) or labelled.backward.any():
        return np.zeros(len(launches), bool)
    return np.isin(launches.thread, np.unique(trace.cpu[Role.OP].thread)) & ~launches.is_replay


def _launched_in_forward(labelled: LabelledTrace) -> Bools:
    """For each launch, whether it is in an op that autograd recorded or in a module's call."""
    cpu, launches = labelled.trace.cpu, labelled.launches
    in_op, in_module = (innermost(cpu[role], launches.thread, launches.time) for role in (Role.FORWARD, Role.MODULE))
    return (in_op >= 0) | (in_module >= 0)


def _launched_in_a_labelled_module(labelled: LabelledTrace) -> Bools:
    """For each eager launch. This finds what autograd does not record, such as a frozen part of a model."""
    return _launched_inside(labelled, Role.LABEL, markers.is_of_a_module) & ~labelled.launches.is_replay


def _launched_inside(labelled: LabelledTrace, role: Role, has_the_name: Callable[[str], bool]) -> Bools:
    """For each launch, whether a CPU event of that role and with such a name is around it."""
    trace, launches = labelled.trace, labelled.launches
    events = trace.cpu[role]
    names = [name for name in np.unique(events.name).tolist() if has_the_name(trace.names[name])]
    return innermost(select(events, np.isin(events.name, names)), launches.thread, launches.time) >= 0


def _add_captured_forward(labelled: LabelledTrace, phase: Ints) -> None:
    """A label map marks its backward nodes. What precedes the last of them is forward; what follows may be anything."""
    for launch, match in zip(labelled.replays.launch.tolist(), labelled.replays.match, strict=True):
        if match:
            rows = labelled.launches.rows(launch)
            after_backward = int(match.backward[::-1].argmax())
            phase[rows.start : rows.stop - after_backward] = FORWARD


def _recomputes(labelled: LabelledTrace) -> Bools:
    """For each launch, whether a checkpoint made it by running forward code again.

    Such code runs inside an autograd node with gradients on, so its ops have sequence numbers, and the node then goes
    on to its own work. Under `create_graph=True` that own work has the numbers, and nothing follows it.
    """
    trace, launches = labelled.trace, labelled.launches
    nodes, ops = autograd_nodes(trace), trace.cpu[Role.FORWARD]
    node_of_op = holders(nodes, ops)
    if not (inside := node_of_op >= 0).any():
        return np.zeros(len(launches), bool)
    until = np.full(len(nodes), np.iinfo(np.int64).min)
    np.maximum.at(until, node_of_op[inside], (ops.start + ops.duration)[inside])
    goes_on = np.zeros(len(nodes) + 1, bool)
    for thread, rows in groups(nodes.thread):
        times = np.sort(launches.time[launches.thread == thread])
        by_then, by_the_end = (np.searchsorted(times, t[rows], "right") for t in (until, nodes.start + nodes.duration))
        goes_on[rows] = by_the_end > by_then
    node = innermost(nodes, launches.thread, launches.time)
    recomputes: Bools = goes_on[node] & (launches.time <= take(until, node))
    return recomputes


def _in_optimizer(labelled: LabelledTrace) -> Bools:
    """For each event. The range is in the trace for an eager step, and in the event's path for a captured one."""
    launches, paths = labelled.launches, labelled.paths
    in_range = _launched_inside(labelled, Role.RANGE, lambda name: name.startswith(_OPTIMIZER_RANGE))
    in_path = [False]
    for parent, parts in zip(paths.parent[1:], paths.parts[1:], strict=True):
        in_path.append(in_path[parent] or parts[-1].startswith(_OPTIMIZER_RANGE))
    found: Bools = np.repeat(in_range, launches.count) | np.array(in_path)[labelled.path]
    return found
