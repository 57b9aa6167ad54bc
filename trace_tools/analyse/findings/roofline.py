"""The finding of --roofline: where the most time lies between what is and what the hardware allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from trace_tools.analyse.findings.observations import Observations
from trace_tools.analyse.metrics.roofline import RooflineFacts
from trace_tools.analyse.results import Finding
from trace_tools.attribute import NO_LAUNCH
from trace_tools.model.kernel_names import is_quantised
from trace_tools.model.paths import Path
from trace_tools.util.words import duration, share

_TO_TRY = {
    "compute": "Try lower precision, or sizes that are multiples of 128.",
    "memory": "Try fusing it, a smaller dtype, or a larger batch.",
}
_TO_TRY_IF_QUANTISED = {
    "compute": "Try sizes that are multiples of 128.",
    "memory": "Try fusing it, or a larger batch.",
}


def largest_gain(seen: Observations) -> Iterator[Finding]:
    """A label with its instances added up or, where most of the gain has no label, an op with its shapes."""
    facts = seen.facts.get("roofline")
    if not isinstance(facts, RooflineFacts) or seen.root.ideal_ns is None:
        return
    rated, ideal, by_flops = (seen.own(field) for field in ("rated_ns", "ideal_ns", "compute_bound_ns"))
    gains = Counter({path: time - ideal[path] for path, time in rated.items() if path != (NO_LAUNCH,)})
    path: Path = gains.most_common(1)[0][0] if gains else ()
    shapes = [(row.time_ns - row.ideal_ns, row.shape, row) for row in facts.shapes if row.ideal_ns is not None]
    # A label around a whole model names no place to look.
    is_too_broad = 2 * rated[path] > seen.root.time_ns and len(shapes) > 1
    if path and not is_too_broad:
        gain, time = gains[path], rated[path]
        limit = "compute" if 2 * by_flops[path] >= time else "memory"
        path = seen.unfolded(path)
        name, quantised = seen.named(path), seen.overview.is_mostly_quantised("gemm")
    elif shapes:
        gain, name, row = max(shapes)
        quantised = is_quantised(name)  # a shape ends with its dtype
        bandwidth = max(peaks.bandwidth or 0 for peaks in facts.peaks)
        is_by_bytes = bandwidth and row.bytes * 1e9 / bandwidth > 0.95 * (row.time_ns - gain)
        time, path, limit = row.time_ns, (), "memory" if is_by_bytes else "compute"
    else:
        return
    if seen.matters(gain):
        amount = f"{duration(gain)}, or {share(gain, seen.root.time_ns, digits=0)} of the summed kernel time"
        text = f"{name} runs at {share(time - gain, time, digits=0)} of the {limit} limit: up to {amount}, to gain."
        advice = (_TO_TRY_IF_QUANTISED if quantised else _TO_TRY)[limit]
        yield Finding("roofline_gain", path, seen.on_the_clock(gain), f"{text} {advice}")
