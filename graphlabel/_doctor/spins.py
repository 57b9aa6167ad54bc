"""The self-test's right answer, and its verdict."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping

from graphlabel._doctor.facts import SelfTest, Spin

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


def judge(found: Mapping[str, tuple[int, int]], sources: Mapping[str, int]) -> SelfTest:
    """`found` has the events and nanoseconds at exactly each path.

    The GPU's clock rate is unknown, so each label is held to the median time per cycle. The profiler may drop its first
    records, so half of the events suffice.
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
