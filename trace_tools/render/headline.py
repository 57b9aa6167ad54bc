"""The sentences at the top of a summary: which file it is, and what its kernels amount to."""

from __future__ import annotations

import os
from collections.abc import Sequence

from trace_tools.analyse.options import EventFilter, MeasureOptions, ViewOptions
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.paths import ROOT
from trace_tools.render.document import Text
from trace_tools.util.words import amount, counted, duration, share

_WITHOUT_EFFECT = {
    "repeats": "--repeats found no blocks.",
    "fold": "--fold found no labels to merge.",
}
_CATEGORIES = 6


def title(summary: SummaryData) -> list[Text]:
    """The file, and what the reader must know before trusting any figure."""
    files = set(summary.files)
    name = os.path.basename(summary.files[0]) if len(files) == 1 else f"{len(files)} traces"
    lines = [Text(name + (f" ({', '.join(summary.devices)})" if summary.devices else ""), "bold")]
    if summary.simulated:
        lines.append(Text(summary.simulated, "yellow"))
    if flags := filter_flags(summary.options.filter):
        lines.append(Text(f"Only the events that pass {flags}."))
    return [*lines, *choices(summary.options, summary.view, summary.applied)]


def filter_flags(wanted: EventFilter) -> str:
    ranges = (("--steps", wanted.steps), ("--replays", wanted.replays), ("--device", wanted.device))
    flags = [f"--graph {name}" for name in wanted.graph] + [f"{flag} {given.text}" for flag, given in ranges if given]
    return " ".join(flags)


def choices(options: MeasureOptions, view: ViewOptions, applied: Sequence[str]) -> list[Text]:
    """Which of the flags that change how rows are shown were given, and found nothing to act on."""
    asked = {"repeats": view.repeats, "fold": options.fold and not view.auto}
    return [Text(text, "dim") for name, text in _WITHOUT_EFFECT.items() if asked[name] and name not in applied]


def summed_time(summary: SummaryData) -> str:
    """With the largest categories. It is per step if `summary` is."""
    root, steps = summary.labels[ROOT], summary.mean_of or 1
    events = "1 event" if root.events == steps else f"{amount(root.events / steps)} events"
    extent = f"per {summary.steps.noun()}" if summary.mean_of else "in the whole trace"
    if summary.ranks and not summary.mean_of:
        extent += f", added up over {counted(len(summary.ranks.files), 'rank')}"
    shown = [row for row in summary.categories[:_CATEGORIES] if row.time_ns >= 0.01 * root.time_ns]
    categories = ", ".join(f"{row.name} {share(row.time_ns, root.time_ns, digits=0)}" for row in shown)
    overlap = ", in which overlap counts twice" if root.time_ns > 1.1 * root.wall_ns else ""
    text = f"Summed kernel time {extent}: {duration(root.time_ns / steps)} in {events}{overlap}."
    return f"{text} Of that: {categories}." if categories else text


def coverage(summary: SummaryData) -> str:
    blocks = " Blocks are inferred from kernels that repeat." if summary.overview.blocks else ""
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
    link = "and" if summary.labelled_in_graph_ns * root.time_ns >= summary.labelled_ns * replayed else "but"
    return f"Labelled: {labelled}, {link} {inside} of the replayed time from inside its graph."
