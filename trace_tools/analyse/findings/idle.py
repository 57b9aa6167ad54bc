"""Findings about the time in which the GPU runs nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from trace_tools.analyse.findings.observations import LEAST_SHARE, Observations
from trace_tools.analyse.results import Finding, IdleReasons, StepFigures
from trace_tools.model.blocks import is_block
from trace_tools.model.paths import Path
from trace_tools.util.words import duration, share


class Loss(NamedTuple):
    """One cause of lost time, in the kind of step that loses the most by it."""

    steps: StepFigures
    #: Over all such steps.
    time_ns: int
    #: As in "1.2 ms per decode step (10%)".
    amount: str
    #: Whether these steps have nearly all of it, so that what is known of each label can be said of them.
    is_nearly_all: bool

    def place(self, seen: Observations, field: str, preposition: str = "in") -> tuple[Path, str]:
        return seen.place_of(field, preposition) if self.is_nearly_all else ((), "")


def largest_loss(seen: Observations, per_step: Callable[[StepFigures, IdleReasons], int]) -> Iterator[Loss]:
    """Yields one, unless it is a trifle in its step. The longest gap is left out of that, so that it hides nothing."""
    info = seen.steps
    losses = [(steps, per_step(steps, steps.idle)) for steps in info.kinds or [info] if steps.idle]
    totals = [time * steps.count * info.devices for steps, time in losses]
    # The only step of a lesser kind may well be a warm-up, and the headline has its idle time anyway.
    usual = [place for place, (steps, _) in enumerate(losses) if totals[place] and (steps.count > 1 or not place)]
    if usual:
        largest = max(usual, key=totals.__getitem__)
        steps, time = losses[largest]
        assert steps.elapsed
        if time < LEAST_SHARE * (steps.elapsed.mean_ns - (steps.longest_gap_ns or 0) / steps.elapsed.count):
            return
        noun = info.noun(steps)
        when = "" if info.unit == "trace" else f" {'of the' if steps.count == 1 else 'per'} {noun}"
        amount = f"{duration(time)}{when} ({share(time, steps.elapsed.mean_ns, digits=0)})"
        yield Loss(steps, totals[largest], amount, totals[largest] > 0.8 * sum(totals))


def late_eager_launches(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: steps.graph_saving_ns or 0):
        path, where = loss.place(seen, "graph_saving_ns")
        in_blocks = sum(row.graph_saving_ns for row in seen.rows if row.path and is_block(row.path[-1]))
        if not where and loss.is_nearly_all and 2 * in_blocks > seen.root.graph_saving_ns:
            where = f", {share(in_blocks, seen.root.graph_saving_ns, digits=0)} of it in the repeated blocks"
        if 2 * (loss.steps.long_waits_ns or 0) > (loss.steps.graph_saving_ns or 0):
            text = (
                f"The GPU idles {loss.amount} between launches{where}. A CUDA graph could save that at most, but most "
                "is in pauses of over 1 ms: first see what the CPU does then, such as loading data or warming up."
            )
            yield Finding("cpu_pauses", path, loss.time_ns, text)
        elif seen.graphs:
            text = f"The GPU idles between eager launches: capturing these too could save at most {loss.amount}{where}."
            yield Finding("outside_graphs", path, loss.time_ns, text)
        else:
            text = (
                f"The GPU idles between launches: a CUDA graph could save at most {loss.amount}{where}. "
                "The profiler slows launches down, so expect less."
            )
            yield Finding("eager_launches", path, loss.time_ns, text)


def late_replays(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: idle.launch_ns + idle.queued_ns - (steps.graph_saving_ns or 0)):
        text = (
            f"The GPU waits {loss.amount} for the next replay to be launched. Let the CPU run ahead: prepare the "
            "next step while this one runs, or use fewer and larger graphs."
        )
        yield Finding("idle_between_replays", (), loss.time_ns, text)


def synchronisations(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: idle.sync_ns):
        path, where = loss.place(seen, "idle_sync_ns", "before work in")
        text = (
            f"After synchronisations, the GPU waits {loss.amount} for the CPU{where}. Launch the next work before "
            "waiting, or avoid .item(), .cpu() and other blocking calls."
        )
        yield Finding("synchronisation", path, loss.time_ns, text)


def blocked_work(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: idle.blocked_ns):
        text = (
            f"For {loss.amount}, work had been launched and yet nothing ran. Either the trace lacks what ran then, or "
            "the GPU waited for another device or process: check before you trust the elapsed time."
        )
        yield Finding("blocked_work", (), loss.time_ns, text)


def gaps_in_replays(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: idle.replay_ns):
        text = f"Short gaps between the kernels of replays add up to {loss.amount}. Fewer kernels would leave fewer."
        yield Finding("gaps_in_replays", (), loss.time_ns, text)


def stalls_in_replays(seen: Observations) -> Iterator[Finding]:
    for loss in largest_loss(seen, lambda steps, idle: idle.stall_ns):
        path, where = loss.place(seen, "stall_ns", "before a kernel of")
        stalls = "one stall" if seen.root.stalls == 1 else "stalls"
        graph = max(seen.graphs, key=lambda graph: graph.gap_ns)
        if graph.launch_cpu_ns > graph.launch_wait_ns + graph.gap_ns:
            advice = "The replay began before its launch call had ended, and may have caught up with it: launch earlier"
        else:
            advice = "Look there for a wait on another stream or device, or for records that the trace lost"
        text = f"Inside replays, {loss.amount} goes to {stalls}{where}. {advice}."
        yield Finding("stalls_in_replays", path, loss.time_ns, text)
