"""Captures, replays and profiles a graph whose right labels can be told from the times alone."""

from __future__ import annotations

import math
import statistics
import warnings
from collections.abc import Mapping
from pathlib import Path

import msgspec
import torch

from graphlabel._api.capture import capture
from graphlabel._api.profile import profile
from graphlabel._core.label import label
from graphlabel._doctor.facts import SelfTest, Spin
from graphlabel._torch_private.tools import spin
from trace_tools.api import summarize

REPLAYS = 20
#: The same kernel spins under each label, so names tell nothing. Any two differ at least twofold, in no order.
CYCLES = {
    "first": 400_000,
    "outer/inner": 100_000,
    "outer": 1_600_000,
    "fork/side": 3_200_000,
    "fork/main": 200_000,
    "last": 800_000,
}
_BRANCHES = ("fork/side", "fork/main")
# Nearer to its own time than to any other label's.
_TOLERANCE = math.sqrt(2)


class _SimulatedNote(msgspec.Struct):
    simulated: str | None = None


def _step(source: torch.Tensor, target: torch.Tensor, side: torch.cuda.Stream) -> None:
    main = torch.cuda.current_stream()
    with label("first"):
        spin(CYCLES["first"])
    with label("outer"):
        with label("inner"):
            spin(CYCLES["outer/inner"])
        spin(CYCLES["outer"])
    with label("copy"):  # A driver may show it as a copy, as a kernel, or as two events.
        target.copy_(source)
    with label("fork"):
        side.wait_stream(main)
        with label("side"), torch.cuda.stream(side):
            spin(CYCLES["fork/side"])
        with label("main"):
            spin(CYCLES["fork/main"])
        main.wait_stream(side)
    with label("last"):
        spin(CYCLES["last"])


def self_test(trace: Path) -> SelfTest:
    source, target = torch.ones(1024).cuda(), torch.zeros(1024).cuda()
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    _step(source, target, side)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with capture(name="self-test") as graph:
            _step(source, target, side)
        for _ in range(REPLAYS):  # The clock of an idle GPU takes a while to rise.
            graph.replay()
        torch.cuda.synchronize()
        with profile(trace):
            for _ in range(REPLAYS):
                graph.replay()
    summary = summarize(trace)
    result = judge({"/".join(row.path): (row.self_events, row.self_ns) for row in summary.labels}, summary.sources)
    if result.status == "failed":
        ours = [str(warning.message) for warning in caught if str(warning.message).startswith("graphlabel")]
        result.detail = ". ".join(
            text.rstrip(".") for text in [result.detail, *ours, *(w.message for w in summary.warnings)]
        )
    result.simulated = msgspec.json.decode(trace.read_bytes(), type=_SimulatedNote).simulated
    return result


def judge(found: Mapping[str, tuple[int, int]], sources: Mapping[str, int]) -> SelfTest:
    """The verdict on a profile of `_step`. `found` has the events and nanoseconds at exactly each path.

    The GPU's clock rate is unknown, so each label is held to the median time per cycle. A profiler can drop records for
    reasons that are not ours, so half of the events suffice.
    """
    found = {path: totals for path, totals in found.items() if totals[0]}
    cycles, each = dict(CYCLES), dict.fromkeys(CYCLES, REPLAYS)
    if "fork" in found and not sources.get("id"):
        # Without ids nothing tells equal kernels on parallel branches apart, and their common ancestor is right.
        cycles["fork"] = sum(cycles.pop(branch) for branch in _BRANCHES) // len(_BRANCHES)
        each["fork"] = REPLAYS * len(_BRANCHES)
    means = {path: ns / events for path, (events, ns) in found.items()}
    rates = {path: means[path] / cycles[path] for path in cycles if path in means}
    rate = statistics.median(rates.values() or [0])
    spins = []
    for path, count in cycles.items():
        events = found.get(path, (0, 0))[0]
        ok = each[path] / 2 <= events <= each[path] and rate / _TOLERANCE < rates[path] < rate * _TOLERANCE
        spins.append(Spin(path, count, events, round(means[path]) if events else None, ok))

    used = {source: count for source, count in sources.items() if count}
    # The replay may launch the random generator's kernels outside the graph, under no label.
    wrong = [spin.label for spin in spins if not spin.ok] + sorted(found.keys() - {*cycles, "copy", ""})
    if "copy" not in found:
        wrong.append("copy")
    if not found:
        return SelfTest("failed", "the profiler recorded no GPU events", spins, used)
    if found.keys() == {""}:
        return SelfTest("failed", "no kernel got a label", spins, used)
    if wrong:
        return SelfTest("failed", f"the events or times under {', '.join(wrong)} are not the right ones", spins, used)
    return SelfTest("passed", f"in {REPLAYS} replays, each label had the kernels that spin for its time", spins, used)
