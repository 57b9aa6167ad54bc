"""The sentences at the top of a summary: how long a step takes, and what it is made of."""

from __future__ import annotations

import os
from collections.abc import Sequence

from trace_tools.analyse.options import EventFilter, MeasureOptions, ViewOptions
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.paths import ROOT
from trace_tools.render.account import PART_NAMES as PART_NAMES
from trace_tools.render.document import Text
from trace_tools.render.steps import LEAST_PART as LEAST_PART
from trace_tools.render.steps import how_long_a_step_takes as how_long_a_step_takes
from trace_tools.render.steps import without_the_gap as without_the_gap
from trace_tools.util.words import counted, duration, listed, share

_WITHOUT_EFFECT = {
    "repeats": "--repeats found no blocks.",
    "fold": "--fold found no labels to merge.",
}
_CATEGORIES = 6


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


def summed_time(summary: SummaryData) -> str:
    root, steps = summary.labels[ROOT], summary.steps
    text = f"Summed kernel time: {duration(root.time_ns)} in {counted(root.events, 'event')}"
    if steps.count > 1 and steps.unit != "trace" and len(steps.kinds) < 2:
        text += f", {duration(steps.time_ns / steps.count)} per {steps.noun(steps)}"
    if (outside := root.time_ns - steps.time_ns) > 0.01 * root.time_ns and steps.unit != "trace":
        where = "in the warm-up or " if steps.warm_up.count else ""
        text += f"; {share(outside, root.time_ns, digits=0)} of the sum is {where}outside whole {steps.noun(steps)}s"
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
