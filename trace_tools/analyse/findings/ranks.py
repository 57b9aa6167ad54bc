"""The finding about a rank that holds the others up."""

from __future__ import annotations

from collections.abc import Iterator

from trace_tools.analyse.findings.observations import Observations
from trace_tools.analyse.results import Finding
from trace_tools.util.words import counted, duration


def straggler(seen: Observations) -> Iterator[Finding]:
    if (ranks := seen.ranks) and (slow := ranks.straggler):
        amount = f"{duration(slow.excess_ns)} per {ranks.unit}"
        rest = len(ranks.files) - 1
        others = "the other" if rest == 1 else f"the median of the other {counted(rest, 'rank')}"
        if slow.reason == "work":
            where = f", mostly in {seen.named(slow.path)}" if slow.path else ""
            text = f"computes {amount} longer than {others}{where}. Check its share of the work, and its GPU's clocks"
        else:
            text = (
                f"does no more GPU work, but waits {amount} less in collectives than {others}, so it arrives last. "
                "Look at its CPU and its data loading"
            )
        yield Finding("straggler", slow.path, slow.excess_ns, f"Rank {slow.rank} is the straggler: it {text}.")
