"""The sentences on steps at the top of a summary: how long one takes, and how far that figure holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from trace_tools.analyse.elapsed.pooling import LoneGap, lone_gap
from trace_tools.analyse.results import Breakdown, OneOffWork, StepCycle, StepFigures, StepInfo, StepKind
from trace_tools.analyse.summary import SummaryData
from trace_tools.render.account import PART_NAMES, idle_sentence
from trace_tools.render.document import Text
from trace_tools.util.words import counted, duration, listed, share

#: A part of a step is left out below this share of it, and idle time goes unexplained below the second.
LEAST_PART, _LEAST_IDLE = 0.005, 0.02
#: The median is given if it is this share away from the mean, and leads from the second on.
_SKEWED, _VERY_SKEWED = 0.05, 0.2
#: Lists of batch sizes and of slow steps are cut to this length.
_MOST_LISTED = 6
#: One-off work is named if it takes this share of a step.
_LEAST_ONE_OFF = 0.1


def how_long_a_step_takes(summary: SummaryData) -> list[Text]:
    """A capture gets no elapsed time: the GPU is idle because nothing that is captured runs."""
    return [*_capture_note(summary), *(() if summary.is_only_a_capture else _elapsed(summary))]


def _capture_note(summary: SummaryData) -> Iterator[Text]:
    captures = f"the capture of {counted(summary.overview.captures, 'graph')}"
    if summary.is_only_a_capture:
        text = "Captured kernels do not run, so they are in no figure here. To label a trace of the replays"
        yield Text(f"This trace holds {captures} and no replay. {text}, pass this one to its --labels.", "yellow")
    elif summary.overview.captures and summary.steps.unit == "trace":
        yield Text(f"This trace includes {captures}, during which the GPU is idle.", "yellow")


def _elapsed(summary: SummaryData) -> Iterator[Text]:
    info = summary.steps
    if not info.elapsed:
        yield Text(f"No {info.noun(info)} is whole, so there is no elapsed time to give.", "bold")
        return
    first = info.main if info.main.elapsed else info
    yield Text(_takes(_subject(first, info), first, info), "bold")
    if remarks := " ".join(_remarks(first, summary)):
        yield Text(remarks)
    yield from map(Text, _why_idle(first, summary))
    if spare := info.spare_devices:
        named = f"Device {spare[0]} is" if len(spare) == 1 else f"Devices {listed(list(map(str, spare)))} are"
        yield Text(f"{named} hardly used, and not averaged in.")
    yield from map(Text, (*_kinds(info), *_unusual_steps(summary)))


def _why_idle(steps: StepFigures, summary: SummaryData) -> Iterator[str]:
    account, gap = summary.accounts[summary.steps.noun(steps)], _lone_gap(steps, summary.steps)
    opening = "Idle, with that gap" if gap else "Idle"
    if gap and account.idle["blocked_ns"] >= 0.9 * (account.elapsed - gap.without_ns):
        others = Counter({reason: time for reason, time in account.idle.items() if reason != "blocked_ns"})
        opening, account = "Idle for known reasons", account._replace(idle=others)
    if account.cpu.total() + account.idle.total() >= _LEAST_IDLE * account.elapsed > 0:
        yield f"{opening}: {idle_sentence(account)}."


def _in_brief(steps: StepKind, count: int) -> str:
    if not steps.elapsed or not steps.breakdown:
        return f"{count:,} {steps.kind} with {duration(steps.time_ns / steps.count)} of kernels"
    details = [f"{share(steps.breakdown.idle_ns, steps.elapsed.mean_ns, digits=0)} idle"]
    if steps.tokens_per_second:
        details.append(_rate(steps.tokens_per_second))
    brief = f"{count:,} {steps.kind} of {duration(steps.elapsed.mean_ns)} ({', '.join(details)})"
    return ", ".join([brief, *_one_off(steps.one_off, steps.elapsed.mean_ns)[:1]])


def _one_off(work: tuple[OneOffWork, ...], elapsed: int) -> list[str]:
    large = [each for each in work if each.time_ns >= _LEAST_ONE_OFF * elapsed]
    return [f"{duration(min(each.time_ns, elapsed))} of it in {each.name}" for each in large]


def _rate(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 100 else 1}f} tokens per second"


def _engine_figures(steps: StepKind) -> Iterator[str]:
    if steps.tokens and steps.tokens_per_second:
        tokens = f"{round(steps.tokens, 1):,g} token{'' if steps.tokens == 1 else 's'}"
        yield f"With {tokens} a step, that is {_rate(steps.tokens_per_second)}."
    timed = [(batch.batch, batch.elapsed.mean_ns, batch.count) for batch in steps.batches if batch.elapsed]
    if len(timed) > 1:
        shown = sorted(sorted(timed, key=lambda each: -each[2])[:_MOST_LISTED])
        which = "By batch size" if len(shown) == len(timed) else "By the most common batch sizes"
        yield f"{which}: {', '.join(f'{duration(time)} at {size:,}' for size, time, _ in shown)}."


def _kinds(info: StepInfo) -> Iterator[str]:
    """The steps of the cycle, and those that the headline is not about."""
    in_cycle = info.cycle.steps if info.cycle else {}
    if in_cycle:
        parts = [_in_brief(kind, in_cycle[kind.kind]) for kind in info.kinds if kind.kind in in_cycle]
        yield f"Its steps: {'; '.join(parts)}."
    if others := [kind for kind in info.kinds if kind is not info.main and kind.kind not in in_cycle]:
        yield f"Other steps: {'; '.join(_in_brief(kind, kind.count) for kind in others)}."


def _unusual_steps(summary: SummaryData) -> Iterator[str]:
    """The warm-up, and the slow steps."""
    info = summary.steps
    noun, warm_up = info.noun(info), info.warm_up
    if warm_up.count:
        on_ranks = " over all ranks" if summary.ranks else ""
        aside = f"{counted(warm_up.count, noun)} of warm-up {'is' if warm_up.count == 1 else 'are'} set aside{on_ranks}"
        causes = f", with {listed(warm_up.causes[:3])}" if warm_up.causes else ""
        yield f"{aside}: {duration(warm_up.elapsed_ns)}{causes}."
    if info.slow:
        slowest = info.slow[0]
        where = "" if slowest.rank is None else f" of rank {slowest.rank}"
        times = f"{duration(slowest.elapsed_ns)} where {duration(slowest.usual_ns)} is usual"
        times += f" for {slowest.kind}" if slowest.kind else ""
        cause = f", with {duration(slowest.cause_ns)} in {slowest.cause}" if slowest.cause_ns else ""
        others = [str(step) for step in sorted({slow.step for slow in info.slow} - {slowest.step})]
        more = [f"{len(others) - _MOST_LISTED} more"] * (len(others) > _MOST_LISTED)
        also = f" Also slow: {listed(others[:_MOST_LISTED] + more)}." if others else ""
        yield f"{noun.capitalize()} {slowest.step}{where} is slow: {times}{cause}.{also}"
    if summary.options.per_step and (elapsed := info.main.elapsed) and elapsed.count > 1:
        median, p95, most = map(duration, (elapsed.median_ns, elapsed.p95_ns, elapsed.max_ns))
        where = "" if elapsed.slowest_rank is None else f" of rank {elapsed.slowest_rank}"
        slowest_is = f" The slowest {'begins at' if info.cycle else 'is'} {noun} {elapsed.slowest}{where}."
        is_news = not info.slow and elapsed.max_ns > elapsed.min_ns
        spread = f"median {median}, p95 {p95}, max {most}"
        yield f"Elapsed time per {info.noun()}: {spread}.{slowest_is if is_news else ''}"


def _subject(steps: StepFigures, info: StepInfo) -> str:
    if info.unit == "trace":
        return "The whole trace"
    if isinstance(steps, StepCycle):
        return f"A cycle of {counted(sum(steps.steps.values()), info.noun(info))}"
    if info.unit == "replay" and steps.count > 1:
        return "A replay, up to the start of the next,"
    noun = info.noun(steps)
    article = "The one" if steps.count == 1 else "An" if noun[0] in "aeiou" else "A"
    sizes = dict.fromkeys((steps.min_batch, steps.max_batch)) if isinstance(steps, StepKind) else ()
    batch = "-".join(str(size) for size in sizes if size)
    return f"{article} {noun}" + (f" (batch size {batch})" if batch else "")


def _takes(subject: str, steps: StepFigures, info: StepInfo) -> str:
    assert steps.elapsed and steps.breakdown
    mean = steps.elapsed.mean_ns
    if gap := _lone_gap(steps, info):
        without, added = without_the_gap(gap), mean - gap.without_ns
        parts = _parts(steps.breakdown, less_idle=added)
        # If the GPU had work all through the gap, that is more likely a flaw of the recording than of the step.
        if steps.idle and steps.idle.blocked_ns >= 0.9 * added:
            return f"{subject} takes {without} that the trace does not explain: {parts}. With it, {duration(mean)}."
        return f"{subject} takes {duration(mean)}, or {without} in which nothing ran. Without it: {parts}."
    if abs(steps.elapsed.median_ns - mean) > _VERY_SKEWED * mean:
        usual = f"{duration(steps.elapsed.median_ns)} as a rule, but {duration(mean)} on average"
        return f"{subject} takes {usual}: {_parts(steps.breakdown)}."
    return f"{subject} takes {duration(mean)}: {_parts(steps.breakdown)}."


def without_the_gap(gap: LoneGap) -> str:
    return f"{duration(gap.without_ns)} without one gap of {duration(gap.gap_ns)}"


def _lone_gap(steps: StepFigures, info: StepInfo) -> LoneGap | None:
    assert steps.elapsed and steps.breakdown and steps.idle
    # In a single step, a wait for the CPU is part of the step. Nothing shows that the next would be without it.
    if steps.elapsed.count == 1 and info.unit != "trace" and 2 * steps.idle.blocked_ns < steps.breakdown.idle_ns:
        return None
    windows = steps.elapsed.count * info.devices
    return lone_gap(steps.longest_gap_ns or 0, windows, steps.elapsed.mean_ns, steps.breakdown.idle_ns)


def _parts(breakdown: Breakdown, less_idle: int = 0) -> str:
    times = {name: getattr(breakdown, field) for field, name in PART_NAMES.items()}
    times["idle"] -= less_idle
    whole = sum(times.values())
    shown = {name: time for name, time in times.items() if time >= LEAST_PART * whole or name in ("compute", "idle")}
    return ", ".join(f"{name} {duration(time)} ({share(time, whole, digits=0)})" for name, time in shown.items())


def _remarks(steps: StepFigures, summary: SummaryData) -> Iterator[str]:
    """What the first figure is a mean of, and how far it can be trusted."""
    if not (elapsed := steps.elapsed):
        return
    info, ranks = summary.steps, len(summary.ranks.files) if summary.ranks else 1
    over = [counted(count, noun) for count, noun in ((ranks, "rank"), (info.devices, "device")) if count > 1]
    on = f" on {' with '.join(over)}" if over else ""
    noun = "cycle" if isinstance(steps, StepCycle) else info.noun(info)
    if info.unit == "inferred":
        yield "No steps are marked, so they are inferred from the program's loop."
    if info.unit == "trace":
        mean = f"That is the mean{on}. " if on else ""
        if summary.overview.from_nsight:
            yield f"{mean}No steps are marked, and no loop shows: name an NVTX range around each with --step-label."
        else:
            yield f"{mean}No steps are marked, and no loop shows: call the profiler's step(), or pass --step-label."
    elif elapsed.count > 1:
        skewed = abs(elapsed.median_ns - elapsed.mean_ns) > _SKEWED * elapsed.mean_ns
        median = f", with a median of {duration(elapsed.median_ns)}" if skewed else ""
        least, most = duration(elapsed.min_ns), duration(elapsed.max_ns)
        extent = f": from {least} to {most}{median}" if least != most else ""
        but_the_last = " (all but the last)" if elapsed.count == steps.count - 1 else ""
        which = " in all," if ranks > 1 else but_the_last
        yield f"That is the mean of {counted(elapsed.count, noun)}{which}{on}{extent}."
    elif steps.count == 2:
        yield f"That is the first of two {noun}s{on}: the last has no successor to end it."
    elif steps.count > 2:
        yield f"That is the only one of {steps.count:,} {noun}s{on} whose end is recorded."
    elif on:
        yield f"That is the mean{on}."
    if ranks > 1 and summary.ranks and not summary.ranks.one_job:
        yield "No collective joins them all: if they are separate runs, go by each one's row below."
    if isinstance(steps, StepKind | StepInfo) and (one_off := _one_off(steps.one_off, elapsed.mean_ns)):
        yield f"Part of that happens only once: {listed(one_off)}."
    if isinstance(steps, StepKind) and not _lone_gap(steps, info):  # With such a gap, a rate would say little.
        yield from _engine_figures(steps)
