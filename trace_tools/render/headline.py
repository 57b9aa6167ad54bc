"""The sentences at the top of a summary: how long a step takes, and what it is made of."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from trace_tools.analyse.elapsed.lone_gap import LoneGap, lone_gap
from trace_tools.analyse.options import EventFilter, MeasureOptions, ViewOptions
from trace_tools.analyse.results import Breakdown, StepFigures, StepInfo, StepKind
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.paths import ROOT
from trace_tools.render.account import PART_NAMES as PART_NAMES
from trace_tools.render.account import idle_sentence
from trace_tools.render.document import Text
from trace_tools.util.words import counted, duration, listed, share

_WITHOUT_EFFECT = {
    "repeats": "--repeats found no blocks.",
    "fold": "--fold found no labels to merge.",
}
_CATEGORIES = 6
#: A part of a step is left out below this share of it, and idle time goes unexplained below the second.
LEAST_PART, _LEAST_IDLE = 0.005, 0.02
#: The median is given if it is this share away from the mean, and leads from the second on.
_SKEWED, _VERY_SKEWED = 0.05, 0.2


def headline(summary: SummaryData) -> list[list[Text]]:
    """Paragraphs: the file, its steps, and its kernels."""
    files = summary.files
    title = os.path.basename(files[0]) if len(set(files)) == 1 else f"{len(set(files))} traces"
    top = [Text(title + (f" ({', '.join(summary.devices)})" if summary.devices else ""), "bold")]
    if summary.simulated:
        top.append(Text(summary.simulated, "yellow"))
    if flags := filter_flags(summary.options.filter):
        top.append(Text(f"Only the events that pass {flags}."))
    if not summary.labels[ROOT].events:
        return [[*top, Text("No GPU events.")]]
    return [
        [*top, *choices(summary.options, summary.view, summary.applied)],
        how_long_a_step_takes(summary),
        [Text(summed_time(summary)), Text(_categories(summary)), Text(coverage(summary))],
    ]


def how_long_a_step_takes(summary: SummaryData) -> list[Text]:
    return [*_capture_note(summary), *_elapsed(summary)]


def filter_flags(wanted: EventFilter) -> str:
    ranges = (("--steps", wanted.steps), ("--replays", wanted.replays), ("--device", wanted.device))
    flags = [f"--graph {name}" for name in wanted.graph] + [f"{flag} {given.text}" for flag, given in ranges if given]
    return " ".join(flags)


def choices(options: MeasureOptions, view: ViewOptions, applied: Sequence[str]) -> list[Text]:
    """What --auto chose or, without it, which of the same flags were given in vain."""
    if view.auto:
        flags = listed([f"--{name.replace('_', '-')}" for name in _WITHOUT_EFFECT if name in applied])
        return [Text(f"--auto chose {flags or 'nothing: the labels are as they were recorded'}.", "dim")]
    asked = {"repeats": view.repeats, "fold": options.fold}
    return [Text(text, "dim") for name, text in _WITHOUT_EFFECT.items() if asked[name] and name not in applied]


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
        yield Text(f"No {info.unit} is whole, so there is no elapsed time to give.", "bold")
        return
    first, *others = info.kinds or [info]
    if summary.is_only_a_capture:
        yield Text(_takes("What ran beside the capture", first, info))
        return
    yield Text(_takes(_subject(first, info), first, info), "bold")
    if remarks := " ".join(_remarks(first, summary)):
        yield Text(remarks)
    if (
        first.idle
        and first.elapsed
        and first.breakdown
        and first.breakdown.idle_ns >= _LEAST_IDLE * first.elapsed.mean_ns
    ):
        reasons = idle_sentence(summary.accounts[info.noun(first)])
        yield Text(f"Idle{', with that gap' if _lone_gap(first, info) else ''}: {reasons}.")
    if spare := info.spare_devices:
        named = f"Device {spare[0]} is" if len(spare) == 1 else f"Devices {listed(list(map(str, spare)))} are"
        yield Text(f"{named} hardly used, and not averaged in.")
    if others:
        yield Text(f"Other steps: {'; '.join(map(_in_brief, others))}.")


def _in_brief(steps: StepFigures) -> str:
    assert isinstance(steps, StepKind)
    if not steps.elapsed or not steps.breakdown:
        return f"{steps.count:,} {steps.kind} with {duration(steps.time_ns / steps.count)} of kernels"
    idle = share(steps.breakdown.idle_ns, steps.elapsed.mean_ns, digits=0)
    return f"{steps.count:,} {steps.kind} of {duration(steps.elapsed.mean_ns)} ({idle} idle)"


def _subject(steps: StepFigures, info: StepInfo) -> str:
    if info.unit == "trace":
        return "The whole trace"
    if info.unit == "replay" and steps.count > 1:
        return "A replay, up to the start of the next,"
    article = "The one" if steps.count == 1 else "A"
    if not isinstance(steps, StepKind):
        return f"{article} {info.unit}"
    sizes = "-".join(str(size) for size in dict.fromkeys((steps.min_batch, steps.max_batch)) if size)
    if article == "A" and steps.kind[0] in "aeiou":
        article = "An"
    return f"{article} {steps.kind} step" + (f" (batch size {sizes})" if sizes else "")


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
    assert steps.elapsed and steps.breakdown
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
    if info.unit == "trace":
        mean = f"That is the mean{on}. " if on else ""
        if summary.overview.from_nsight:
            yield f"{mean}No steps are marked: put an NVTX range around each, and name it with --step-label."
        else:
            yield f"{mean}No steps are marked: call the profiler's step(), or pass --step-label."
    elif elapsed.count > 1:
        skewed = abs(elapsed.median_ns - elapsed.mean_ns) > _SKEWED * elapsed.mean_ns
        median = f", with a median of {duration(elapsed.median_ns)}" if skewed else ""
        least, most = duration(elapsed.min_ns), duration(elapsed.max_ns)
        extent = f": from {least} to {most}{median}" if least != most else ""
        but_the_last = " (all but the last)" if elapsed.count == steps.count - 1 else ""
        which = " in all," if ranks > 1 else but_the_last
        yield f"That is the mean of {counted(elapsed.count, info.unit)}{which}{on}{extent}."
    elif steps.count > 1:
        yield f"That is the first of two {info.unit}s{on}: the last has no successor to end it."
    elif on:
        yield f"That is the mean{on}."


def summed_time(summary: SummaryData) -> str:
    root, steps = summary.labels[ROOT], summary.steps
    text = f"Summed kernel time: {duration(root.time_ns)} in {counted(root.events, 'event')}"
    if steps.count > 1 and steps.unit != "trace" and len(steps.kinds) < 2:
        text += f", {duration(steps.time_ns / steps.count)} per {steps.unit}"
    if (outside := root.time_ns - steps.time_ns) > 0.01 * root.time_ns and steps.unit != "trace":
        text += f"; {share(outside, root.time_ns, digits=0)} of the sum is outside whole {steps.unit}s"
    return text + (". Work that overlaps counts twice." if root.time_ns > 1.1 * root.busy_ns else ".")


def _categories(summary: SummaryData) -> str:
    whole = summary.labels[ROOT].time_ns
    shown = [row for row in summary.categories[:_CATEGORIES] if row.time_ns >= 0.01 * whole]
    return "By category: " + ", ".join(f"{row.name} {share(row.time_ns, whole, digits=0)}" for row in shown) + "."


def coverage(summary: SummaryData) -> str:
    blocks = " The blocks below are inferred from kernels that repeat." if summary.blocks else ""
    return _labelled(summary) + blocks


def _labelled(summary: SummaryData) -> str:
    root = summary.labels[ROOT]
    replayed = root.time_ns - root.outside_graph_ns
    if not summary.labelled_ns:
        return "Labelled: nothing."
    labelled = f"{share(summary.labelled_ns, root.time_ns)} of the time"
    if not replayed:
        return f"Labelled: {labelled}."
    inside = share(summary.labelled_in_graph_ns, replayed)
    if summary.labelled_in_graph_ns * root.time_ns >= summary.labelled_ns * replayed:
        return f"Labelled: {labelled}, and {inside} of the replayed time from inside its graph."
    return (
        f"Labelled: {inside} of the replayed time has a label from inside its graph. "
        f"Counting the ranges around launches too, {labelled} has one."
    )
