"""The largest owners of a step, each with what is at stake and, where the trace shows that it applies, what to try.

    evidence       what is measured in each file for them, besides the account
    observations   all files' figures per step, as the rules read them
    cpu_rules, gpu_rules, ranks    the rules

`RULES` runs from the specific to the general. A rule claims the time that it speaks of, and a later one counts only
what is left: once the DataLoader has explained a wait, `.item()` and eager launches are not blamed for it too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from trace_tools.analyse.findings import cpu_rules as cpu
from trace_tools.analyse.findings import gpu_rules as gpu
from trace_tools.analyse.findings import ranks
from trace_tools.analyse.findings.observations import Candidate, Observations
from trace_tools.analyse.results import Finding
from trace_tools.model.paths import Path

MOST = 3
#: Less than this share of a step is lost in the difference between two runs.
LEAST_SHARE = 0.05

# Findings are ranked by the part of their time that is likely to be won. A wait can go altogether. A faster kernel
# still takes some time, and of a kernel that is merely large, nothing says that it could be faster at all.
WAIT, SLOW_WORK, LARGE_WORK = 1.0, 0.5, 0.125
#: For what explains all other findings, or what the user asked for.
FIRST = float("inf")


class Finder(NamedTuple):
    """A rule."""

    code: str
    find: Callable[[Observations], Iterator[Candidate]]
    weight: float
    #: What the trace must show. docs/reference/findings.md has the same table.
    evidence: str


# fmt: off
RULES = (
    Finder("straggler", ranks.straggler, FIRST, "One rank is last in collectives, step after step"),
    Finder("pipeline_bubble", ranks.pipeline_bubble, WAIT, "The stages of a pipeline wait for each other in SendRecv"),
    Finder("waiting_for_ranks", ranks.waiting_for_ranks, WAIT, "Ranks wait in collectives, and not for one straggler"),
    Finder("earlier_work", gpu.earlier_work, WAIT, "Work from before the profile runs in a step's time"),
    Finder("data_loader", cpu.data_loader, WAIT, "The GPU waits while the CPU is in a DataLoader"),
    Finder("rerecorded", cpu.rerecorded, WAIT, "The GPU waits while graphs are captured"),
    Finder("compilation", cpu.compilation, WAIT, "The GPU waits while Dynamo, Inductor or Triton compile or tune"),
    Finder("garbage_collection", cpu.garbage_collection, WAIT, "The GPU waits during Python's garbage collection"),
    Finder("allocator", cpu.allocator, WAIT, "The GPU waits in `cudaMalloc`, `cudaFree` or `empty_cache()`"),
    Finder("module_loading", cpu.module_loading, WAIT, "The GPU waits while CUDA loads a kernel's code"),
    Finder("output", cpu.output, WAIT, "The GPU waits for `logging`, `print`, `torch.save` or a write to a file"),
    Finder("profiler_overhead", cpu.profiler_overhead, SLOW_WORK, "The GPU waits for the profiler's own work"),
    Finder("graph_split", cpu.graph_split, WAIT, "A compiled region has eager work between its replays"),
    Finder("exposed_copies", gpu.exposed_copies, WAIT, "Copies run while no kernel does"),
    Finder("cpu_pauses", cpu.cpu_pauses, WAIT, "The GPU waits for other code that launches nothing"),
    Finder("synchronisation", cpu.synchronisation, WAIT, "The CPU waits for the GPU, and then the GPU for the CPU"),
    Finder("per_parameter_optimizer", gpu.per_parameter_optimizer, WAIT, "An optimizer runs 50 pointwise kernels"),
    Finder("graph_skipped", cpu.graph_skipped, WAIT, "The GPU waits in a compiled region that never replays"),
    Finder("eager_launches", cpu.eager_launches, WAIT, "The GPU waits between launches, and nothing is replayed"),
    Finder("outside_graphs", cpu.outside_graphs, WAIT, "The same for 10 eager kernels or more beside replays"),
    Finder("idle_between_replays", cpu.idle_between_replays, WAIT, "The GPU waits for the next replay to be launched"),
    Finder("devices_take_turns", cpu.devices_take_turns, WAIT, "Devices of one process wait for each other"),
    Finder("blocked_work", cpu.blocked_work, WAIT, "Work is launched, and does not start for over 1 ms"),
    Finder("stalls_in_replays", cpu.stalls_in_replays, WAIT, "A replay has gaps of over 50 µs"),
    Finder("gaps_in_replays", cpu.gaps_in_replays, SLOW_WORK, "A replay has many shorter gaps"),
    Finder("small_collectives", gpu.small_collectives, SLOW_WORK, "50 collectives of under 1 MiB, or of under 50 µs"),
    Finder("exposed_communication", ranks.exposed_communication, SLOW_WORK, "Collectives run while no compute does"),
    Finder("unfused_attention", gpu.unfused_attention, SLOW_WORK, "A batched product, a softmax and a product in turn"),
    Finder("fp32_products", gpu.fp32_products, SLOW_WORK, "Kernels such as `sgemm`, on a GPU with tensor cores"),
    Finder("unaligned_products", gpu.unaligned_products, SLOW_WORK, "Tensor-core kernels named `align1` or `align2`"),
    Finder("layout_conversions", gpu.layout_conversions, WAIT, "Kernels such as `nchwToNhwc` among convolutions"),
    Finder("slow_instance", gpu.slow_instance, WAIT, "With `--fold`, one instance of a label is slower than the rest"),
    Finder("roofline_gain", gpu.roofline_gain, SLOW_WORK, "With `--roofline`, a label or shape is below its limit"),
    Finder("tiny_kernels", gpu.tiny_kernels, SLOW_WORK, "Four or more kernels of under 5 µs"),
    Finder("largest_kernel", gpu.largest_kernel, LARGE_WORK, "One kernel is a fifth of the step"),
    Finder("largest_category", gpu.largest_category, LARGE_WORK, "One category is a fifth of the step"),
)
# fmt: on


def findings(seen: Observations) -> dict[Finding, Counter[Path]]:
    """The most promising first, each with the waits for the CPU that it speaks of."""
    main = seen.steps.main
    # What ran beside a capture is not the work that the user wants to speed up.
    if not main.elapsed or not seen.account.elapsed or (seen.overview.captures and not seen.graphs):
        return {}
    claimed: Counter[Hashable] = Counter()
    ranked: list[tuple[float, str, Candidate]] = []
    for rule in RULES:
        for found in rule.find(seen):
            free = {owner: max(time - claimed[owner], 0) for owner, time in found.claims.items()}
            left = min(found.time, sum(free.values())) if free else found.time
            is_owed = rule.weight == FIRST or rule.code == "roofline_gain"
            # A rule about part of a category has given the whole category's figure too.
            is_said = rule.weight == LARGE_WORK and any(
                f"take {seen.amount(found.time)}, " in told.message for *_, told in ranked
            )
            if left > 0 and (is_owed or (left >= max(LEAST_SHARE * seen.step_ns, found.time / 3) and not is_said)):
                ranked.append((rule.weight * left, rule.code, found))
                part = left / sum(free.values()) if free else 0
                claimed.update({owner: time * part for owner, time in free.items()})
    # Whoever passes --roofline has asked for its gain, so that keeps a place.
    kept = sorted(ranked, key=lambda each: (each[1] != "roofline_gain", -each[0]))[:MOST]
    return {
        Finding(
            code,
            found.path,
            round(found.time * (1 if code == "straggler" else main.count * seen.steps.devices)),
            found.message,
            found.advice,
            found.show,
            round(found.time),
        ): Counter({path: found.claims[path] for path in seen.account.cpu if path in found.claims})
        for _, code, found in sorted(kept, key=lambda each: -each[0])
    }
