"""The rules about the work that the GPU does. `findings/__init__.py` has the table of all rules."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator

from trace_tools.analyse.elapsed import activities
from trace_tools.analyse.findings.evidence import WorkKind
from trace_tools.analyse.findings.observations import IDLE, Candidate, Observations, figure, number
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.metrics.roofline import RooflineFacts
from trace_tools.analyse.roofline.collectives import exchange_of
from trace_tools.analyse.tree import fold_name, fold_path
from trace_tools.attribute import NO_LAUNCH
from trace_tools.model.blocks import pattern_of, proven
from trace_tools.model.categories import COMMUNICATION, OTHER
from trace_tools.model.kernel_names import brief_name
from trace_tools.model.paths import Path
from trace_tools.util.words import duration, memory_size, share

_BY_CATEGORY, _BY_KERNEL = ("--by", "category"), ("--by", "kernel")
#: The share of the step from which a kernel, or a category, is worth a finding even with nothing more to say of it.
_LARGE = 0.2
#: Fusion pays from about this many tiny kernels per step.
_MANY_TINY = 4
#: From about this many per step, it is their number and not their size that costs the time.
_MANY_CALLS = 50
#: A copy or a collective below this size spends most of its time starting up.
_SMALL_COPY, _SMALL_COLLECTIVE = 64 << 10, 1 << 20

#: The names of cuBLAS, CUTLASS and cuDNN for float32 on the ordinary cores. TF32 is `s1688gemm` or `tf32`.
_ORDINARY_CORES = re.compile(
    r"(?<![a-z])sgemm|_simt_s|scudnn|f32f32_f32f32_f32.*ffma|(dgrad(2d)?|wgrad)(_alg\d)?_engine(_NHWC)?<float"
)
_CHANGES_LAYOUT = re.compile(r"(?i)nchwToNhwc|nhwcToNchw|^batched_transpose_|^transpose_(NCHW2CNHW|CNHW2NCHW)")
_UNALIGNED = re.compile(r"(tensorop|wmma)\w*_align[12](?!\d)")
_TORCH_OPTIMIZER = re.compile(r"Optimizer\.step#(Adam|AdamW|SGD|Adagrad|RMSprop|Adamax|NAdam|RAdam|Adadelta)\.step")


def earlier_work(seen: Observations) -> Iterator[Candidate]:
    text = f"Work that was launched before the profile began takes {seen.amount(seen.earlier.total())}."
    yield Candidate(seen.earlier.total(), text, "Synchronize before the profiler starts, or record more steps.")


def exposed_copies(seen: Observations) -> Iterator[Candidate]:
    copies = seen.work(lambda work: not work.is_kernel)
    if not copies.total():
        return
    ((name, time),) = _by(copies, lambda work: work.name).most_common(1)
    alike = [work for work in copies if work.name == name]
    count, size = seen.count(alike), sum(seen.events[work] * work.bytes for work in alike)
    text = f"Copies that no kernel hides take {seen.amount(copies.total())}, {_part(time, copies.total())} {name}"
    if has_sizes := all(work.bytes >= 0 for work in alike):
        rate = size / sum(seen.duration[work] for work in alike)
        text += f". In all, that moves {memory_size(round(size))} in {number(count, 'call')}, at {figure(rate)} GB/s"
    is_small, advice = has_sizes and size < _SMALL_COPY * count, None
    if is_small and count >= _MANY_CALLS:
        advice = "They are small: join them into a few large ones."
    elif "Pageable" in name and not is_small:
        advice = "Use pinned memory" + (": pin_memory=True, and non_blocking=True." if seen.uses_torch else ".")
    elif "Pinned" in name and not is_small and 2 * seen.wall.total() >= 3 * copies.total():
        advice = "Copy on a stream of its own, so that kernels run meanwhile."
    # A copy from pageable memory also holds up the CPU, which first stages it.
    calls = seen.cpu.get(activities.COPY_CALLS) if "Pageable" in name else None
    stake = copies.total() + (calls.time if calls else 0)
    if calls and calls.time > time:
        text = f"The GPU waits {seen.amount(calls.time)} while the CPU is inside copy calls. {text}"
    elif calls and calls.time > time / 5:
        text += f". The GPU also waits {duration(calls.time)} inside their calls"
    claims = [*copies.items(), *(calls.paths.items() if calls else ())]
    yield Candidate(stake, f"{text}.", advice, IDLE, seen.place_of_work(copies)[0], dict(claims))


def small_collectives(seen: Observations) -> Iterator[Candidate]:
    collectives = seen.work(lambda work: work.category == COMMUNICATION)
    small = [work for work in collectives if _is_small_collective(seen, work)]
    time, count = sum(collectives[work] for work in small), seen.count(small)
    if count < _MANY_CALLS or 2 * time < collectives.total():
        return
    sizes = [seen.events[work] * exchange_of(work.collective).bytes for work in small if work.collective]
    each = f"{memory_size(round(sum(sizes) / count))} and " if len(sizes) == len(small) else ""
    each += duration(sum(seen.duration[work] for work in small) / count)
    text = (
        f"Communication that no compute hides takes {seen.amount(collectives.total())}: "
        f"{_part(time, collectives.total())} {number(count, 'small collective')}, of {each} on average."
    )
    # Between the layers of a tensor-parallel model, each is needed before the next can be computed.
    in_a_row = seen.count(seen.work(lambda work: work.category == "gemm")) < count / 2
    is_after_backward = 2 * seen.count(work for work in small if work.phase == "optimizer") > count
    advice = "Join their tensors into a few large ones." if in_a_row or is_after_backward else None
    yield Candidate(time, text, advice, IDLE, seen.place_of_work(collectives)[0], dict(collectives.items()))


def _is_small_collective(seen: Observations, work: WorkKind) -> bool:
    if work.collective:
        return exchange_of(work.collective).bytes < _SMALL_COLLECTIVE
    return seen.duration[work] < 50_000 * seen.events[work]


def bus_bandwidth(seen: Observations) -> str:
    """A sentence on the collective that takes the most time, if the trace gives its size. Else empty."""
    sized = seen.work(lambda work: work.collective and exchange_of(work.collective).bus_bytes)
    for name, _ in _by(sized, lambda work: work.collective.name if work.collective else "").most_common(1):
        alike = {
            work: exchange_of(work.collective) for work in sized if work.collective and work.collective.name == name
        }
        size = sum(seen.events[work] * exchange.bytes for work, exchange in alike.items())
        crossing = sum(seen.events[work] * exchange.bus_bytes for work, exchange in alike.items())
        rate = crossing / max(sum(seen.duration[work] for work in alike), 1)
        return f" {name} moves {memory_size(round(size))} at a bus bandwidth of {figure(rate)} GB/s."
    return ""


def unfused_attention(seen: Observations) -> Iterator[Candidate]:
    works = seen.work(lambda work: work.in_unfused_attention)
    softmax = [work for work in works if work.category == "reduction" and "and_kernel" not in work.name]
    if seen.count(softmax) >= 2 or any(work.op for work in softmax):
        path, where = seen.place_of_work(works)
        text = f"Attention that is computed as a product, a softmax and a product takes {seen.amount(works.total())}"
        advice = "Use a fused attention kernel."
        if seen.uses_torch:
            advice = "Use scaled_dot_product_attention. If you do, see why it falls back to its math kernels."
        yield _gpu_finding(seen, works, f"{text}{where}.", advice, _BY_KERNEL, path)


def fp32_products(seen: Observations) -> Iterator[Candidate]:
    works = seen.work(lambda work: work.category in ("gemm", "convolution") and _ORDINARY_CORES.search(work.name))
    generation = _tensor_core_generation(seen)
    for category, time in _by(works, lambda work: work.category).most_common(1 if generation else 0):
        advice = "Use 16-bit types" + (", with torch.autocast." if seen.uses_torch else ".")
        if generation >= 8 and category == "gemm" and seen.uses_torch:
            advice = 'Allow TF32 with torch.set_float32_matmul_precision("high"), or use bfloat16 with torch.autocast.'
        text = f"{_category(seen, category, time)} float32 kernels that leave the tensor cores unused."
        yield _gpu_finding(seen, _only(works, category), text, advice, _BY_CATEGORY)


def _tensor_core_generation(seen: Observations) -> int:
    """The major compute capability if the GPUs are NVIDIA's and have tensor cores. Else 0."""
    devices = [device for own in seen.evidence for device in own.devices]
    if not devices:
        return 8 if any(work.name.startswith("ampere_") for work in seen.events) else 0
    major = min((device.compute_capability or (0,))[0] for device in devices)
    return 0 if major < 7 or any(re.search(r"GTX|AMD|\bT(400|600|1000)\b", each.name) for each in devices) else major


def unaligned_products(seen: Observations) -> Iterator[Candidate]:
    if works := seen.work(lambda work: work.category == "gemm" and _UNALIGNED.search(work.name)):
        text = f"{_category(seen, 'gemm', works.total())} slow kernels for unaligned matrices (align1 or align2)."
        yield _gpu_finding(seen, works, text, "Pad their sizes to multiples of 8.", _BY_CATEGORY)


def layout_conversions(seen: Observations) -> Iterator[Candidate]:
    works = seen.work(lambda work: _CHANGES_LAYOUT.search(work.name) and work.category == "convolution")
    if works:
        text = f"{_category(seen, 'convolution', works.total())} converting tensors between NCHW and NHWC."
        advice = "Keep the model and its inputs in " + ("torch.channels_last." if seen.uses_torch else "NHWC.")
        yield _gpu_finding(seen, works, text, advice, _BY_CATEGORY)


def per_parameter_optimizer(seen: Observations) -> Iterator[Candidate]:
    optimizer = seen.work(lambda work: work.phase == "optimizer")
    works = seen.work(lambda work: work in optimizer and work.category == "elementwise" and "at::native" in work.name)
    if (count := seen.count(works)) < max(_MANY_CALLS, seen.count(optimizer) / 2):
        return
    launching = seen.cpu[activities.LAUNCHING].paths if activities.LAUNCHING in seen.cpu else Counter()
    in_step = {path: time for path, time in launching.items() if any(part.startswith("Optimizer.") for part in path)}
    waits = sum(in_step.values())
    kernels = f"{number(count, 'pointwise kernel')} that each update one tensor"
    text = f"The optimizer takes {seen.amount(optimizer.total())}, in {kernels}."
    show: tuple[str, ...] = ("--by", "phase")
    if waits > optimizer.total():
        text, show = f"The GPU waits {seen.amount(waits)} while the optimizer launches {kernels}.", IDLE
    names = [part for path in (*in_step, *(work.label for work in works)) for part in path]
    advice = None
    if known := next(filter(None, map(_TORCH_OPTIMIZER.match, names)), None):
        advice = f"Pass {'fused' if known[1] in ('Adam', 'AdamW', 'SGD') else 'foreach'}=True to {known[1]}."
    if any("Optimizer.zero_grad#" in part for work in works for part in work.label):
        advice = " ".join(filter(None, (advice, "Call zero_grad with set_to_none=True.")))
    claims = [*works.items(), *in_step.items()]
    yield Candidate(works.total() + waits, text, advice, show, seen.place_of_work(works)[0], dict(claims))


def tiny_kernels(seen: Observations) -> Iterator[Candidate]:
    works = seen.work(lambda work: work.is_tiny)
    if (count := seen.count(works)) >= _MANY_TINY:
        path, where = seen.place_of_work(works)
        summed = sum(seen.duration[work] for work in works)
        text = f"Kernels of under 5 µs take {seen.amount(summed)}, in {number(count, 'call')}{where}."
        yield _gpu_finding(seen, works, text, _fusion(works), ("--critical",), path)


def largest_kernel(seen: Observations) -> Iterator[Candidate]:
    """The variants of a template count together."""
    works = seen.work(lambda work: work.is_kernel and work.category != COMMUNICATION and work.name != "(whole graph)")
    for name, time in _by(works, lambda work: brief_name(work.name)).most_common(1):
        alike = Counter({work: time for work, time in works.items() if brief_name(work.name) == name})
        ((category, _),) = _by(alike, lambda work: work.category).most_common(1)
        largest = max(_by(works, lambda work: work.category).values())
        # Where a whole category is much more than this kernel, that is the better answer.
        if time >= _LARGE * seen.step_ns and 3 * time >= 2 * largest:
            path, where = seen.place_of_work(alike)
            variants = len({work.name for work in alike})
            named = name + (f" ({category})" if category not in (*re.split(r"[_ ()]", name), OTHER) else "")
            calls = number(seen.count(alike), "call") + (f" of {variants} variants" if variants > 1 else "")
            text = f"{named} takes {seen.amount(time)} in {calls}{where}."
            yield _gpu_finding(seen, alike, text, _fusion(alike), _BY_KERNEL, path)


def largest_category(seen: Observations) -> Iterator[Candidate]:
    works = seen.work(lambda work: work.category not in (COMMUNICATION, OTHER))
    for category, time in _by(works, lambda work: work.category).most_common(2):
        alike = _only(works, category)
        if time >= _LARGE * seen.step_ns and 2 * sum(alike[work] for work in alike if work.is_kernel) > time:
            path, where = seen.place_of_work(alike)
            text = f"{_subject(category)} take {seen.amount(time)} in {number(seen.count(alike), 'call')}"
            yield _gpu_finding(seen, alike, f"{text}{where}.", _fusion(alike), _BY_CATEGORY, path)


def _fusion(works: Counter[WorkKind]) -> str | None:
    """Only torch's own pointwise kernels are known to be unfused."""
    unfused = (work for work in works if "at::native" in work.name and work.category in ("elementwise", "copy"))
    is_mostly = 2 * sum(works[work] for work in unfused if work.phase != "optimizer") > works.total()
    return "Most are torch's own pointwise kernels, which torch.compile can fuse." if is_mostly else None


def slow_instance(seen: Observations) -> Iterator[Candidate]:
    found = []
    for row in seen.rows:
        if (odd := row.outlier) and row.instances and _instances_are_alike(row, seen):
            excess = seen.per_step_of((odd.call_ns - odd.others_ns) * row.calls / row.instances)
            times = f"{duration(odd.call_ns)} per call, its siblings {duration(odd.others_ns)}"
            text = f"{seen.named(odd.path)} takes {times}."
            numbered = next(name for name in reversed(odd.path) if fold_name(name) != name)
            found.append(Candidate(excess, text, None, ("--match", numbered, "--kernels"), odd.path))
    yield from sorted(found, key=lambda each: (-each.time, -len(each.path)))[:1]


def _instances_are_alike(row: LabelRow, seen: Observations) -> bool:
    """Whether they should take the same time, so that a slow one is worth a look."""
    # Waiting for other ranks makes some collective the longest, and the start of a trace cuts calls short.
    if 2 * row.comm_ns >= row.time_ns or row.path[0] == NO_LAUNCH:
        return False
    if proven(row.path) == row.path:
        assert row.outlier
        sets, slow = seen.evidence[0].kernel_sets, row.outlier.path
        siblings = [sets[path] for path in sets if path != slow and fold_path(path) == fold_path(slow)]
        return 2 * siblings.count(sets[slow]) > len(siblings)
    # A position is only a kernel, and its block is named instead.
    return any(each.pattern == pattern_of(row.path[-1]) and not each.is_uneven for each in seen.blocks)


def roofline_gain(seen: Observations) -> Iterator[Candidate]:
    """A label with its instances added up or, where most of the gain has no label, an op with its shapes."""
    facts = seen.facts.get("roofline")
    if not isinstance(facts, RooflineFacts) or seen.root.ideal_ns is None:
        return
    rated, ideal, by_flops = (_folded(seen.own(field)) for field in ("rated_ns", "ideal_ns", "compute_bound_ns"))
    gains = Counter({path: time - ideal[path] for path, time in rated.items() if path[:1] != (NO_LAUNCH,)})
    path: Path = gains.most_common(1)[0][0] if gains else ()
    shapes = [(row.time_ns - row.ideal_ns, row.shape, row) for row in facts.shapes if row.ideal_ns is not None]
    # A label around a whole model names no place to look.
    is_too_broad = 2 * rated[path] > seen.root.time_ns and len(shapes) > 1
    show: tuple[str, ...]
    if path and not is_too_broad:
        gain, time = gains[path], rated[path]
        is_by_flops, show = 2 * by_flops[path] >= time, ("--roofline",)
        works = seen.work(lambda work: fold_path(work.label) == proven(path))
        instances = [row.path for row in seen.rows if fold_path(row.path) == path]
        path = instances[0] if len(instances) == 1 else path
        name = seen.named(path)
    elif shapes:
        gain, name, row = max(shapes)
        bandwidth = max(peaks.bandwidth or 0 for peaks in facts.peaks)
        is_by_flops = not bandwidth or row.bytes * 1e9 / bandwidth <= 0.95 * (row.time_ns - gain)
        time, path, show = row.time_ns, (), ("--roofline", "--by", "shape")
        works = seen.work(
            lambda work: work.op and work.op.removeprefix("aten::") == name.removeprefix("aten::").split()[0]
        )
    else:
        return
    stake = seen.per_step_of(gain)
    text = (
        f"{name} runs at {share(time - gain, time, digits=0)} of the {'compute' if is_by_flops else 'memory'} limit: "
        f"up to {seen.amount(stake)} is to gain."
    )

    def mostly(test: Callable[[WorkKind], bool]) -> bool:
        return 2 * sum(time for work, time in works.items() if test(work)) > works.total()

    advice = _fusion(works)
    if is_by_flops and mostly(lambda work: work.category == "gemm" and work.has_odd_sizes):
        advice = "Its sizes are not multiples of 8: pad them."
    elif mostly(lambda work: work.dtype == "float32" and work.category in ("gemm", "convolution", "attention")):
        advice = "It works on float32: 16-bit types would raise the limit."
    yield Candidate(stake, text, advice, show, path)


def _gpu_finding(
    seen: Observations, works: Counter[WorkKind], text: str, advice: str | None, show: tuple[str, ...], path: Path = ()
) -> Candidate:
    if 2 * seen.account.cpu.total() > seen.step_ns:
        text += " That matters once the GPU no longer waits for the CPU."
    return Candidate(works.total(), text, advice, show, path, dict(works.items()))


def _category(seen: Observations, category: str, part: float) -> str:
    """As in `Matrix products take 5 ms per step (50%), 4 ms of it in`."""
    whole = seen.work(lambda work: work.category == category).total()
    return f"{_subject(category)} take {seen.amount(whole)}, {_part(part, whole)}"


def _subject(category: str) -> str:
    special = {"gemm": "Matrix products (gemm)", "moe": "MoE kernels", "convolution": "Convolutions"}
    return special.get(category, f"{category.capitalize()} kernels")


def _part(part: float, whole: float) -> str:
    return "all of it in" if duration(part) == duration(whole) else f"{duration(part)} of it in"


def _by(works: Counter[WorkKind], key: Callable[[WorkKind], str]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for work, time in works.items():
        sums[key(work)] += time
    return sums


def _only(works: Counter[WorkKind], category: str) -> Counter[WorkKind]:
    return Counter({work: time for work, time in works.items() if work.category == category})


def _folded(amounts: Counter[Path]) -> Counter[Path]:
    folded: Counter[Path] = Counter()
    for path, amount in amounts.items():
        folded[fold_path(path)] += amount
    return folded
