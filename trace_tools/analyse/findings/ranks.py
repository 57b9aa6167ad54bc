"""Findings about communication: a rank that holds the others up, waiting, a pipeline's bubble, and slow transfers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from trace_tools.analyse.findings.gpu_rules import bus_bandwidth
from trace_tools.analyse.findings.observations import IDLE, Candidate, Observations
from trace_tools.analyse.results import Ranks
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.categories import COMMUNICATION
from trace_tools.util.words import counted, duration

#: Gradients are summed by these.
_SUMS = re.compile(r"all_?reduce|reduce_?scatter", re.IGNORECASE)


def straggler(seen: Observations) -> Iterator[Candidate]:
    if not (ranks := seen.ranks) or not (slow := ranks.straggler):
        return
    amount = duration(slow.excess_ns) + ("" if ranks.unit == "trace" else f" per {unit_noun(ranks.unit)}")
    rest = len(ranks.files) - 1
    others = "the other" if rest == 1 else f"the median of the other {counted(rest, 'rank')}"
    if slow.reason == "late":
        fact = f"does no more GPU work, but arrives last: it spends {amount} less in collectives than {others}"
        advice = f"To see what its CPU does meanwhile, summarize {slow.file} alone."
    else:
        where = f", mostly in {seen.named(slow.path)}" if slow.path else ""
        fact = f"computes {amount} longer than {others}{where}"
        advice = "Check its share of the work, and its GPU's clocks."
        advice = "Move layers to other stages." if ranks.pipeline else advice
    among = f"the slowest of these {len(ranks.files)} ranks" if _lacks_ranks(ranks) else "the straggler"
    if ranks.unit != "trace" and max(rank.steps for rank in ranks.files) == 1:
        among, advice = f"{among} in the only step", "Record more steps to see whether it stays so."
    yield Candidate(slow.excess_ns, f"Rank {slow.rank} is {among}: it {fact}.", advice, (), slow.path)


def pipeline_bubble(seen: Observations) -> Iterator[Candidate]:
    if seen.ranks and seen.ranks.pipeline:
        wait = _exposed_wait(seen)
        text = (
            f"The pipeline's bubble takes {seen.amount(wait)}: each stage waits that long in SendRecv for the others."
        )
        yield Candidate(
            wait, text, "More micro-batches per step, or an interleaved schedule, make it a smaller share.", ()
        )


def waiting_for_ranks(seen: Observations) -> Iterator[Candidate]:
    if (ranks := seen.ranks) and not ranks.pipeline and not ranks.straggler and (wait := _exposed_wait(seen)):
        text = f"Waiting for other ranks in collectives takes {seen.amount(wait)}. {_waited_for(ranks)}."
        yield Candidate(wait, text, None, ())


def exposed_communication(seen: Observations) -> Iterator[Candidate]:
    """What no compute hides, less the wait for other ranks where that is known."""
    ranks, wait = seen.ranks, _exposed_wait(seen)
    works = seen.work(lambda work: work.category == COMMUNICATION)
    exposed, (path, where) = works.total(), seen.place_of_work(works)
    advice = None
    if ranks and ranks.exposed_wait_ns is not None:
        text = f"Transfers that no compute hides take {seen.amount(exposed - wait)}"
        text += ", which may include waiting for the ranks not given" if _lacks_ranks(ranks) else "" if wait else where
        text += "." + ("" if wait > exposed / 10 else bus_bandwidth(seen))
        advice = None if _lacks_ranks(ranks) else _overlap(seen, exposed - wait)
    else:
        text = f"Communication that no compute hides takes {seen.amount(exposed)}{where}.{bus_bandwidth(seen)}"
        text += " That includes any wait for other ranks."
        if not ranks or _lacks_ranks(ranks):
            advice = "Pass the traces of all ranks to see how much."
    yield Candidate(exposed - wait, text, advice, IDLE, path, dict(works.items()))


def _exposed_wait(seen: Observations) -> int:
    breakdown = seen.steps.main.breakdown
    return min(seen.ranks.exposed_wait_ns or 0, breakdown.communication_ns) if seen.ranks and breakdown else 0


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


def _overlap(seen: Observations, transfer: float) -> str | None:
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
        return None
    return (
        f"They begin only after most of the step's {duration(compute)} of compute. If they sum gradients, overlap "
        "them with the backward pass, as DistributedDataParallel does with its buckets."
    )
