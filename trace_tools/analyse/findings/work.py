"""Findings about the work that the GPU does."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from trace_tools.analyse.findings.idle import largest_loss
from trace_tools.analyse.findings.observations import Observations
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.results import Finding
from trace_tools.analyse.tree import fold_name
from trace_tools.attribute import NO_LAUNCH
from trace_tools.model.blocks import pattern_of, proven
from trace_tools.model.categories import COMMUNICATION
from trace_tools.util.words import duration, share

#: The shares of summed kernel time from which a kernel, or failing that a category, dominates.
_LARGE_KERNEL, _LARGE_CATEGORY = 0.25, 0.35
#: Fusion pays from about this many tiny kernels per step.
_MANY = 4
#: Every step has some copies, so they are a finding only above this share of it.
_LEAST_COPY_SHARE = 0.05

_FEWER_PASSES = "try fusing neighbouring kernels, as torch.compile does"
_TO_TRY = {
    "gemm": "try lower precision or a larger batch",
    "moe": "try another MoE backend, a configuration tuned for this GPU, or a larger batch",
    "attention": "try another attention backend",
    "convolution": "check that they run channels-last, in 16 bits, and with the fastest algorithm (cudnn.benchmark)",
    "normalization": _FEWER_PASSES,
    "elementwise": _FEWER_PASSES,
    "reduction": _FEWER_PASSES,
    "optimizer": "try a fused optimizer",
    "copy": "look for needless casts, concatenations and contiguous() with --by category",
}
_TO_TRY_IF_QUANTISED = {
    "gemm": "the types are 8 bits or fewer already, so try a larger batch or another backend for them",
    "convolution": "check that they run channels-last and with the fastest algorithm (cudnn.benchmark)",
}


def exposed_copies(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: steps.breakdown.copy_ns if steps.breakdown else 0):
        elapsed, breakdown = loss.steps.elapsed, loss.steps.breakdown
        if elapsed and breakdown and breakdown.copy_ns > _LEAST_COPY_SHARE * elapsed.mean_ns:
            text = (
                f"Copies that no kernel hides take {loss.amount}. Copy less, or ahead of time from pinned memory on a "
                "stream of its own; --by category shows where they are."
            )
            yield Finding("exposed_copies", (), loss.time_ns, text)


def largest_kernel(seen: Observations) -> Iterator[Finding]:
    """Collectives and copies have findings of their own, since their time may be hidden behind other work."""
    whole = seen.root.time_ns
    kernels = [
        (time, name, category)
        for (name, category), time in seen.overview.kernel_ns.items()
        if category != COMMUNICATION and not name.startswith(("Memcpy", "Memset", "(whole graph)"))
    ]
    categories = [
        (row.time_ns, row.name) for row in seen.overview.categories if row.name not in (COMMUNICATION, "other")
    ]
    time, name, category = max(kernels, default=(0, "", ""))
    category_time, largest_category = max(categories, default=(0, ""))
    category_dominates = category_time >= _LARGE_CATEGORY * whole
    is_outweighed = category_dominates and largest_category != category and category_time > time
    if time >= _LARGE_KERNEL * whole and not is_outweighed:
        code, is_quantised = "largest_kernel", seen.overview.is_mostly_quantised(category, name)
        subject = f"{name} is" if category in name or category == "other" else f"{name} ({category}) is"
    elif category_dominates:
        code, time, category = "largest_category", category_time, largest_category
        subject, is_quantised = f"{category} kernels are", seen.overview.is_mostly_quantised(category)
    else:
        return
    advice = _advice_for(category, is_quantised, seen)
    text = f"{subject} {share(time, whole, digits=0)} of the summed kernel time{advice}."
    yield Finding(code, (), seen.on_the_clock(time), text)


def _advice_for(category: str, is_quantised: bool, seen: Observations) -> str:
    advice = _TO_TRY.get(category, "a faster version would gain the most")
    if is_quantised:
        advice = _TO_TRY_IF_QUANTISED.get(category, advice)
    elif category == "attention" and seen.steps.kinds:
        advice += ", or a smaller dtype for the KV cache"
    if seen.mostly_waits_for_cpu:
        return f". That matters once the GPU no longer waits for the CPU: then {advice}"
    if category in ("gemm", "convolution") and "roofline" not in seen.facts:
        advice += ". With recorded shapes, --roofline says what is left to gain"
    return f": {advice}"


def tiny_kernels(seen: Observations) -> Iterator[Finding]:
    """Over the whole trace, so that it does not depend on how finely labels split them up."""
    root, steps = seen.root, seen.steps
    if root.tiny_events >= _MANY * max(steps.count, 1) * max(steps.devices, 1):
        path, where = seen.place_of("tiny_ns")
        count, time = share(root.tiny_events, root.events, digits=0), share(root.tiny_ns, root.time_ns, digits=0)
        text = f"Kernels under 5 µs are {count} of the events and {time} of the summed kernel time{where}: fuse them."
        yield Finding("tiny_kernels", path, seen.on_the_clock(root.tiny_ns), text)


def slow_instance(seen: Observations) -> Iterator[Finding]:
    found = []
    for row in seen.rows:
        if (odd := row.outlier) and row.instances and _instances_are_alike(row, seen):
            times = f"{duration(odd.call_ns)} per call, its siblings {duration(odd.others_ns)}"
            numbered = next(name for name in reversed(odd.path) if fold_name(name) != name)
            shown = f"--match {shlex.quote(numbered)} --kernels"
            text = f"{seen.named(odd.path)} takes {times}. To see which kernels, pass {shown}."
            excess = (odd.call_ns - odd.others_ns) * row.calls // row.instances
            found.append(Finding("slow_instance", odd.path, seen.on_the_clock(excess), text))
    yield from sorted(found, key=lambda finding: (-finding.time_ns, -len(finding.path)))[:1]


def _instances_are_alike(row: LabelRow, seen: Observations) -> bool:
    """Whether they should take the same time, so that a slow one is worth a look."""
    # Waiting for other ranks makes some collective the longest, and the start of a trace cuts calls short.
    if 2 * row.comm_ns >= row.time_ns or row.path[0] == NO_LAUNCH:
        return False
    if proven(row.path) == row.path:
        return True
    # A position is only a kernel, and its block is named instead.
    return any(each.pattern == pattern_of(row.path[-1]) and not each.is_uneven for each in seen.blocks)


def largest_label(seen: Observations) -> Iterator[Finding]:
    """The label with the most time of its own on the replays' critical paths, where labels reach into the graphs."""
    if not seen.overview.labelled_in_graph_ns:
        return
    own = seen.own("critical_ns")
    for path in [path for path in own if proven(path) != path or path in ((), (NO_LAUNCH,))]:
        del own[path]
    for path, time in own.most_common(1):
        if seen.matters(time):
            name, amount = seen.unfolded(path), share(time, seen.root.critical_ns, digits=0)
            text = f"{seen.named(name)} is the largest part of the critical path ({amount}): start there."
            yield Finding("critical_path", name, time, text)
