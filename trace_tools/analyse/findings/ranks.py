"""Findings about communication: a rank that holds the others up, waiting, a pipeline's bubble, and slow transfers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from trace_tools.analyse.findings.observations import Observations
from trace_tools.analyse.results import Finding, Ranks
from trace_tools.attribute.steps import unit_noun
from trace_tools.util.words import counted, duration, share

#: Gradients are summed by these.
_SUMS = re.compile(r"all_?reduce|reduce_?scatter", re.IGNORECASE)


def straggler(seen: Observations) -> Iterator[Finding]:
    if not (ranks := seen.ranks) or not (slow := ranks.straggler):
        return
    amount = duration(slow.excess_ns) + ("" if ranks.unit == "trace" else f" per {unit_noun(ranks.unit)}")
    rest = len(ranks.files) - 1
    others = "the other" if rest == 1 else f"the median of the other {counted(rest, 'rank')}"
    if slow.reason == "late":
        fact = f"does no more GPU work, but arrives last: it spends {amount} less in collectives than {others}"
        advice = f"See what its CPU does meanwhile: summarize {slow.file} alone, with --idle"
    else:
        where = f", mostly in {seen.named(slow.path)}" if slow.path else ""
        fact = f"computes {amount} longer than {others}{where}"
        advice = (
            "Move layers to other stages" if ranks.pipeline else "Check its share of the work, and its GPU's clocks"
        )
    among = f"the slowest of these {len(ranks.files)} ranks" if _lacks_ranks(ranks) else "the straggler"
    yield Finding("straggler", slow.path, slow.excess_ns, f"Rank {slow.rank} is {among}: it {fact}. {advice}.")


def communication(seen: Observations) -> Iterator[Finding]:
    """What no compute hides of it: the wait for other ranks, where that is known, and the rest."""
    steps, ranks = seen.steps.main, seen.ranks
    if not steps.breakdown or not steps.elapsed:
        return
    exposed, count = steps.breakdown.communication_ns, steps.count
    wait = min(ranks.exposed_wait_ns or 0, exposed) if ranks else 0
    path, where = seen.place_of("exposed_comm_ns")
    if ranks and wait and ranks.pipeline:
        text = (
            f"The pipeline's bubble takes {_amount(seen, wait)}: each stage waits that long in SendRecv for the "
            "others. More micro-batches per step, or an interleaved schedule, make it a smaller share."
        )
        yield Finding("pipeline_bubble", (), wait * count, text)
    elif ranks and wait and not ranks.straggler:
        text = f"Waiting for other ranks in collectives takes {_amount(seen, wait)}. {_waited_for(ranks)}."
        yield Finding("waiting_for_ranks", (), wait * count, text)

    if ranks and ranks.exposed_wait_ns is not None:
        fact = f"Transfers that no compute hides take {_amount(seen, exposed - wait)}"
        fact += ", which may include waiting for the ranks not given" if _lacks_ranks(ranks) else "" if wait else where
        advice = "" if _lacks_ranks(ranks) else _overlap(seen, exposed - wait)
    else:
        fact = f"Communication that no compute hides takes {_amount(seen, exposed)}{where}"
        advice = " That includes waiting for other ranks"
        advice += "." if ranks and not _lacks_ranks(ranks) else ": pass the traces of all of them to see how much."
    yield Finding("exposed_communication", path, (exposed - wait) * count, f"{fact}.{advice}")


def _amount(seen: Observations, time: int) -> str:
    """As in "1.2 ms per decode step (10%)"."""
    steps = seen.steps.main
    assert steps.elapsed
    when = "" if seen.steps.unit == "trace" else f" per {seen.steps.noun()}"
    return f"{duration(time)}{when} ({share(time, steps.elapsed.mean_ns, digits=0)})"


def _lacks_ranks(ranks: Ranks) -> bool:
    return (ranks.world_size or 0) > len(ranks.files)


def _waited_for(ranks: Ranks) -> str:
    """For a job without a straggler."""
    waits: Counter[int | None] = Counter()
    for rank in ranks.files:
        waits[rank.waited_for] += rank.wait_ns or 0
    ((most, time),) = waits.most_common(1)
    if most is not None and 4 * time > 3 * waits.total():
        return f"Most of it is for rank {most}, but not by enough in enough steps to call that a straggler"
    return "The rank that comes last varies, so there is no fixed straggler"


def _overlap(seen: Observations, transfer: int) -> str:
    """The advice to overlap, where there is compute that could hide the transfers.

    That is so for sums that wait until most of a step's work is done, as gradients' do if nothing overlaps them. The
    collectives between the layers of a tensor-parallel model have nothing beside them: each kernel needs their result.
    """
    exposed = after_the_work = 0
    for rank in seen.activities:
        work = np.append(rank.step_work, 0)[rank.step]
        is_sum = np.array([bool(_SUMS.search(name)) for name in rank.kernels], bool)[rank.kernel]
        exposed += int(rank.exposed[rank.step >= 0].sum())
        after_the_work += int(rank.exposed[is_sum & (rank.step >= 0) & (2 * rank.work_before > work)].sum())
    compute = seen.steps.main.breakdown.compute_ns if seen.steps.main.breakdown else 0
    is_overlapped_already = 2 * seen.root.exposed_comm_ns < seen.root.comm_ns
    is_engine = any(kind.max_batch for kind in seen.steps.kinds)
    if is_engine or is_overlapped_already or 5 * after_the_work < 4 * exposed or 2 * compute < transfer:
        return ""
    return (
        f" They begin only after most of the step's {duration(compute)} of compute. If they sum gradients, overlap "
        "them with the backward pass, as DistributedDataParallel does with its buckets."
    )
