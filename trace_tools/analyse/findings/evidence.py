"""What findings need to know of one file besides the account: what kind of work takes the time, step by step."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.elapsed.account import Tally, at_or_below
from trace_tools.analyse.elapsed.intervals import Periods
from trace_tools.analyse.events import EventTable
from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.analyse.metrics.idle import sweep_steps
from trace_tools.attribute import NO_LAUNCH, LabelledTrace
from trace_tools.attribute.timeline.nesting import concatenate, innermost, select
from trace_tools.attribute.timeline.ops import TensorInputs
from trace_tools.model.blocks import proven
from trace_tools.model.paths import Path
from trace_tools.model.trace import Collective, CpuEvents, Device, Role, Trace
from trace_tools.read.tables import per_distinct
from trace_tools.util.arrays import Bools, Interner, Ints, groups, narrow, run_starts, windows

TINY_NS = 5_000
REGION = "Torch-Compiled Region"
#: Scaling, masking, casts and dropout stand between attention's products and its softmax: at most this many kernels.
_MOST_BETWEEN = 8
_SOFTMAX = re.compile(r"(?i)(?<!log)(?<!log_)soft_?max")


class WorkKind(NamedTuple):
    """GPU events that are alike in all that a finding may ask."""

    #: Their proven label, whichever tree is shown.
    label: Path
    name: str
    category: str
    op: str | None
    phase: str
    #: Of the op's first floating-point tensor.
    dtype: str | None
    #: Whether a matrix of that op has a side that is no multiple of 8.
    has_odd_sizes: bool
    is_kernel: bool
    is_replayed: bool
    #: Whether their launch is in the trace.
    has_launch: bool
    is_tiny: bool
    #: Whether they are among the kernels of a product, a softmax and a product.
    in_unfused_attention: bool
    #: Of each copy, or -1.
    bytes: int
    collective: Collective | None


class Evidence(NamedTuple):
    #: For each `WorkKind`: its wall time, its number of events, and their summed duration.
    wall: Tally[WorkKind]
    events: Tally[WorkKind]
    duration: Tally[WorkKind]
    #: The wall time of the events that were launched before the profile began. They are in none of those three.
    earlier: Tally[str]
    #: How often each compiled region did each of the things that `_regions` counts, over the steps that count.
    regions: dict[str, Counter[str]]
    #: Under `--fold`, for each label: a number that is the same where the kernels and their launch shapes are.
    kernel_sets: Counter[Path]
    devices: tuple[Device, ...]
    has_frames: bool


def gather(events: GroupedEvents) -> Evidence:
    labelled, table, sweep = events.labelled, events.table, events.once(sweep_steps)
    trace, gpu = labelled.trace, labelled.trace.gpu
    labels: Interner[Path] = Interner()
    label = narrow(labels.numbers(() if path[:1] == (NO_LAUNCH,) else proven(path) for path in labelled.paths.parts))
    inputs: Interner[tuple[str | None, bool]] = Interner()
    of_inputs = narrow(inputs.numbers(map(_dtype_and_oddness, table.inputs.values)))
    is_replayed = np.repeat(labelled.launches.is_replay, labelled.launches.count)
    has_launch = np.repeat(labelled.launches.call >= 0, labelled.launches.count)
    in_attention = _in_unfused_attention(trace, table)
    # A kernel's launch shapes make no difference here.
    kinds: Interner[tuple[str, bool, int]] = Interner()
    keys = zip(trace.signatures, table.signature_is_kernel.tolist(), strict=True)
    kind = narrow(kinds.numbers((each.name, is_kernel, each.bytes) for each, is_kernel in keys))

    found: Interner[tuple[int, ...]] = Interner()
    work_of_event = np.empty(len(gpu), np.int32)
    for rows in windows(len(gpu)):
        signature = gpu.signature[rows]
        is_tiny = (gpu.duration[rows] < TINY_NS) & table.signature_computes[signature]
        columns = (
            *(label[labelled.path[rows]], kind[signature], table.category.codes[rows], table.op.codes[rows]),
            *(table.phase.codes[rows], of_inputs[table.inputs.codes[rows]], table.collective.codes[rows]),
            *(flags.view(np.int8) for flags in (is_replayed[rows], has_launch[rows], is_tiny, in_attention[rows])),
        )
        work_of_event[rows] = per_distinct(lambda *key: found[key], *columns)
    is_earlier = _launched_before_the_profile(labelled)
    work_of_event[is_earlier if events.selected.events is None else is_earlier | ~events.selected.events] = -1

    label_list, kind_list, input_list = list(labels), list(kinds), list(inputs)
    works = [
        WorkKind(
            label_list[place],
            kind_list[what][0],
            table.category.values[category],
            table.op.values[op],
            table.phase.values[phase],
            *input_list[tensors],
            kind_list[what][1],
            bool(replayed),
            bool(launched),
            bool(tiny),
            bool(attends),
            kind_list[what][2],
            table.collective.values[collective],
        )
        for place, what, category, op, phase, tensors, collective, replayed, launched, tiny, attends in found
    ]
    once_each = np.broadcast_to(np.int8(1), len(gpu))
    used = {lane.device for lane in trace.lanes}
    return Evidence(
        sweep.tally(works, work_of_event),
        sweep.tally(works, work_of_event, once_each),
        sweep.tally(works, work_of_event, gpu.duration),
        sweep.tally(["earlier"], is_earlier.view(np.int8) - np.int8(1)),
        _regions(events),
        _kernel_sets(labelled, label, label_list) if events.options.fold and len(label_list) > 1 else Counter(),
        tuple(device for device in trace.devices if device.id in used),
        has_frames=len(trace.cpu[Role.FRAME]) > 0,
    )


def _kernel_sets(labelled: LabelledTrace, label_of_path: Ints, labels: list[Path]) -> Counter[Path]:
    signature = labelled.trace.gpu.signature
    pairs: set[int] = set()
    for rows in windows(len(signature)):
        pairs.update(np.unique(label_of_path[labelled.path[rows]].astype(np.int64) << 32 | signature[rows]).tolist())
    sums: Counter[Path] = Counter()
    for pair in pairs:
        sums[labels[pair >> 32]] += hash((pair & 0xFFFFFFFF, 0))
    return at_or_below(sums)


def _launched_before_the_profile(labelled: LabelledTrace) -> Bools:
    """For each event: whether it has no launch, and began before every event that has one."""
    launches, start = labelled.launches, labelled.trace.gpu.start
    if not labelled.steps.are_ranges or (launches.call < 0).all():
        return np.zeros(len(start), bool)
    began = start[launches.first]
    return np.repeat((launches.call < 0) & (began < began[launches.call >= 0].min()), launches.count)


def _dtype_and_oddness(inputs: TensorInputs | None) -> tuple[str | None, bool]:
    if inputs is None:
        return None, False
    # Only the last matrix counts, as a product's weight is. The rows of the other are the batch, which may be anything.
    matrices = [shape for shape in inputs.shapes if len(shape) >= 2]
    is_odd = bool(matrices) and any(side % 8 for side in matrices[-1][-2:])
    return next((dtype for dtype in inputs.dtypes or () if "float" in dtype), None), is_odd


def _in_unfused_attention(trace: Trace, table: EventTable) -> Bools:
    """Finds softmax kernels that have a matrix product on each side, with nothing but pointwise work between.

    Where ops are known, the products must be batched: a router's or a classifier's softmax follows a plain one.
    """
    marked = np.zeros(len(trace.gpu), bool)

    def named(pattern: re.Pattern[str]) -> Bools:
        return np.array([bool(pattern.search(name[:2000])) for name in table.name.values], bool)[table.name.codes]

    def of_op(*names: str | None) -> Bools:
        return np.array([op in names for op in table.op.values], bool)[table.op.codes]

    is_softmax = named(_SOFTMAX) & table.category.equals("reduction")
    if not is_softmax.any():
        return marked
    is_softmax &= ~of_op("aten::_log_softmax", "aten::_log_softmax_backward_data")
    is_product = table.category.equals("gemm") & of_op(None, "aten::bmm", "aten::baddbmm")
    # torch's own fallback looks for rows that are masked out whole, with `all`.
    is_pointwise = (
        table.category.equals("elementwise") | table.category.equals("copy") | named(re.compile("and_kernel"))
    )
    rows = np.flatnonzero(~is_pointwise)
    before, middle, after = rows[:-2], rows[1:-1], rows[2:]
    is_near = np.maximum(middle - before, after - middle) <= _MOST_BETWEEN + 1
    fits = is_softmax[middle] & is_product[before] & is_product[after] & is_near
    for offset in range(2 * _MOST_BETWEEN + 3):
        marked[np.minimum(before[fits] + offset, after[fits])] = True
    return marked


def _regions(events: GroupedEvents) -> dict[str, Counter[str]]:
    """For each region of `torch.compile`, how many of its `calls` in the steps that count did each of these:

    `replayed` a graph; were `split`, with eager work between two replays; `recorded` a graph; met a `new_shape`.
    """
    trace, launches = events.labelled.trace, events.labelled.launches

    def beginning_with(prefix: str) -> CpuEvents:
        names = [number for number, name in enumerate(trace.names) if name.startswith(prefix)]
        tables = trace.cpu[Role.RANGE], trace.cpu[Role.OP]
        return concatenate([select(each, np.isin(each.name, names)) for each in tables])

    regions = beginning_with(REGION)
    if not len(regions):
        return {}
    call = innermost(regions, launches.thread, launches.time)
    did = {"calls": np.arange(len(regions)), "replayed": call[launches.is_replay]}
    # The runs of replays within each call. Eager work before the first only copies the inputs.
    order = np.flatnonzero(call >= 0)
    order = order[np.lexsort((launches.time[order], call[order]))]
    begins_a_run = launches.is_replay[order] & (
        run_starts(launches.is_replay[order].view(np.int8)) | run_starts(call[order])
    )
    did["split"] = np.flatnonzero(np.bincount(call[order[begins_a_run]]) > 1)
    for key, prefix in (("recorded", "CUDAGraphNode.record"), ("new_shape", "cudagraphify.get_container")):
        ranges = beginning_with(prefix)
        did[key] = innermost(regions, ranges.thread, ranges.start)
    counted, steps = did["calls"], events.labelled.steps
    if steps.are_ranges:
        during = Periods.covering(steps.start[events.selected.counted_steps], steps.end[events.selected.counted_steps])
        counted = np.flatnonzero(during.hold(regions.start))
    return {
        trace.names[name]: Counter({key: int(np.isin(counted[rows], calls).sum()) for key, calls in did.items()})
        for name, rows in groups(regions.name[counted])
    }
