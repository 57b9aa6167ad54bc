"""The FLOPs, bytes and ideal time of every GPU event: its call's, shared among the call's events by their time."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trace_tools.analyse.events import event_table
from trace_tools.analyse.roofline.calls import CountedCalls, Declarations, counted_calls, declarations
from trace_tools.analyse.roofline.collectives import exchanged
from trace_tools.analyse.roofline.formulas import Work
from trace_tools.analyse.roofline.peaks import Peaks
from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import Signature, Trace
from trace_tools.util.arrays import Bools, Interner, Ints, ints, sum_by, take

Floats = NDArray[np.float64]
T = TypeVar("T", bound=np.generic)

# Inputs say float32 either way. Only the kernel's name shows that it ran on tensor cores.
_TF32 = re.compile(r"(?i)tf32|xf32|tensorop|s1688|^nvjet|_S_MX_")
#: A label declares no dtype, so its FLOPs are held against the first of these that the card has.
_DECLARED = ("bf16", "fp16")
_ANY = "any"
_NO_WORK = Work(0, 0)


class EventWork(NamedTuple):
    """A row per GPU event, with zeros for one that has no formula."""

    flops: Ints
    bytes: Ints
    #: Whether it has a formula, or a label declares its work.
    modelled: Bools
    #: Whether the peaks that its call needs are known, so that it has an ideal time.
    rated: Bools
    ideal_ns: Floats
    compute_bound: Bools
    #: For a collective: see `Exchange`.
    comm_bytes: Ints
    bus_bytes: Ints
    calls: CountedCalls
    #: For each device that ran something: its peaks, and the precisions that were computed in.
    peaks: dict[Peaks, list[str]]
    warnings: Counter[str]


class _Modelled(NamedTuple):
    """A row per GPU event that has a formula, with the figures of its whole call."""

    #: Numbers the calls.
    call: Ints
    flops: Ints
    bytes: Ints
    #: An index into `precisions`.
    precision: Ints
    precisions: list[str]


def event_work(
    labelled: LabelledTrace, peak_flops: float | None = None, peak_bandwidth: float | None = None
) -> EventWork:
    trace, gpu = labelled.trace, labelled.trace.gpu
    calls = labelled.once(counted_calls)
    communicates = event_table(labelled).signature_communicates[gpu.signature]
    is_modelled, modelled = _model(trace, calls, declarations(labelled), communicates)

    all_peaks, of_lane = _peaks_of_lanes(trace, peak_flops, peak_bandwidth)
    device = of_lane[gpu.lane[is_modelled]]
    rates = np.array([peaks.flops(_named(name, peaks)) for peaks in all_peaks for name in modelled.precisions], float)
    which_rate = device * len(modelled.precisions) + modelled.precision
    computing = _nanoseconds(modelled.flops, rates[which_rate])
    moving = _nanoseconds(modelled.bytes, np.array([peaks.bandwidth for peaks in all_peaks], float)[device])
    ideal = np.maximum(computing, moving)
    rated = np.isfinite(ideal)
    used: dict[Peaks, set[str]] = {peaks: set() for peaks in all_peaks}
    for key in np.unique(which_rate[modelled.flops > 0]).tolist():
        peaks = all_peaks[key // len(modelled.precisions)]
        used[peaks].add(_named(modelled.precisions[key % len(modelled.precisions)], peaks))

    # A call whose kernels all took no time is shared evenly.
    time = gpu.duration[is_modelled] + 1e-6
    part = time / np.bincount(modelled.call, time)[modelled.call]

    def of_all_events(values: NDArray[T]) -> NDArray[T]:
        column = np.zeros(len(gpu), values.dtype)
        column[is_modelled] = values
        return column

    comm_bytes, bus_bytes = exchanged(labelled, calls.tree, communicates)
    warnings = Counter(unknown_peak=int(np.count_nonzero(~rated)))
    lacking = _lacking_shapes(trace, calls, ~is_modelled & ~communicates)
    warnings["no_nvtx_shapes" if trace.from_nsight else "no_shapes"] = lacking
    return EventWork(
        flops=of_all_events(_shared(modelled.flops, modelled.call, part)),
        bytes=of_all_events(_shared(modelled.bytes, modelled.call, part)),
        modelled=is_modelled,
        rated=of_all_events(rated),
        ideal_ns=of_all_events(np.where(rated, ideal, 0) * part),
        compute_bound=of_all_events(rated & (computing > moving)),
        comm_bytes=comm_bytes,
        bus_bytes=bus_bytes,
        calls=calls,
        peaks={peaks: sorted(precisions) for peaks, precisions in used.items()},
        warnings=+warnings,
    )


def _model(trace: Trace, calls: CountedCalls, declared: Declarations, communicates: Bools) -> tuple[Bools, _Modelled]:
    """Which events have a formula or a declaration, and what that gives."""
    signature, tree = trace.gpu.signature, calls.tree
    call = np.where(communicates | _crosses_to_host(trace)[signature], -1, calls.of_event)
    call = np.where(declared.of_event >= 0, declared.of_event + len(tree.parent), call)
    is_modelled = call >= 0
    call = call[is_modelled]

    def per_event(of_description: Ints, of_entry: Ints) -> Ints:
        column: Ints = np.concatenate((of_description[tree.description], of_entry))[call]
        return column

    works = [work or _NO_WORK for work in calls.works]
    precisions: Interner[str] = Interner()
    of_work = precisions.numbers(work.precision for work in works)
    precision = per_event(of_work, np.full(len(declared.flops), precisions[_ANY]))
    on_tensor_cores = np.array([bool(_TF32.search(each.name[:4096])) for each in trace.signatures], bool)
    is_tf32 = np.bincount(call, on_tensor_cores[signature[is_modelled]])[call] > 0
    precision[is_tf32 & (precision == precisions["fp32"])] = precisions["tf32"]
    flops = per_event(ints(work.flops for work in works), declared.flops)
    moved = per_event(ints(work.bytes for work in works), declared.bytes)
    return is_modelled, _Modelled(call, flops, moved, precision, list(precisions))


def _nanoseconds(amount: Ints, per_second: Floats) -> Floats:
    """Infinite where there is something to do and the rate is not known."""
    time: Floats = np.where(amount > 0, np.inf, 0)
    np.divide(amount * 1e9, per_second, out=time, where=per_second > 0)
    return time


def _lacking_shapes(trace: Trace, calls: CountedCalls, has_no_formula: Bools) -> int:
    """How many events that holds for, if they are a good part of the time. A few are no reason to record again."""
    has_shapes = np.array([bool(call.inputs) for call in calls.tree.descriptions], np.int8)[calls.tree.description]
    lacking = has_no_formula & (take(has_shapes, calls.tree.of_event, 0) == 0)
    time = trace.gpu.duration
    return int(lacking.sum()) if 3 * time.sum(where=lacking, dtype=np.int64) > time.sum(dtype=np.int64) else 0


def _shared(amount: Ints, call: Ints, part: Floats) -> Ints:
    """Each event's `part` of its call's `amount`, rounded so that the parts add up exactly."""
    shares = np.rint(amount * part).astype(np.int64)
    calls, first = np.unique(call, return_index=True)
    shares[first] += amount[first] - sum_by(call, shares, int(call.max(initial=0)) + 1)[calls]
    return shares


def _named(precision: str, peaks: Peaks) -> str:
    if precision == _ANY:
        return next((each for each in _DECLARED if peaks.flops(each)), _DECLARED[0])
    return precision or "unknown dtype"


def _crosses_to_host(trace: Trace) -> Bools:
    """Such a copy is bound by its link, and not by the GPU's memory."""

    def crosses(signature: Signature) -> bool:
        return signature.kind == "memcpy" and not re.search(r"DtoD|Device ?(To|->|to) ?Device", signature.name)

    return np.array(list(map(crosses, trace.signatures)), bool)


def _peaks_of_lanes(trace: Trace, flops: float | None, bandwidth: float | None) -> tuple[list[Peaks], Ints]:
    """Cards of one model share a row."""
    devices = {device.id: device._replace(id=0) for device in trace.devices}
    models = set(devices.values())
    only = models.pop() if len(models) == 1 else None
    distinct: Interner[Peaks] = Interner()
    of_lane = distinct.numbers(Peaks(devices.get(lane.device, only), flops, bandwidth) for lane in trace.lanes)
    return list(distinct), of_lane
