"""The page of `graphlabel diff -o`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from trace_tools.analyse.compare.results import DiffData, DiffRow, KernelChange
from trace_tools.model.paths import ROOT, Path
from trace_tools.render.diff import (
    HEADINGS,
    change_cells,
    elapsed_table,
    kernel_cells,
    kernel_table,
    label_caption,
    rank_changes_table,
    work_tables,
)
from trace_tools.render.diff_words import (
    check_lines,
    circumstances,
    conclusion,
    elapsed_changes,
    opening,
    reason_name,
    steps_per_unit,
    unit_of,
)
from trace_tools.render.document import Block, Text
from trace_tools.render.report.caveats import caveats
from trace_tools.render.report.evidence import cells_of_parts, first_found
from trace_tools.render.report.page import Json, blocks, elapsed_bar, filter_notice, html_page
from trace_tools.render.report.trees import KernelList, outline
from trace_tools.util.words import NO_LABEL


class _Line(NamedTuple):
    """A row of the page's table: a label or a kernel."""

    path: Path
    before_ns: int | None
    after_ns: int | None
    noise_ns: int | None
    verdict: str
    cells: tuple[str, ...]
    kernels: list[KernelChange]


def diff_page(diff: DiffData) -> str:
    every_row = replace(diff, view=diff.view._replace(all_rows=True))
    # A page is for sending on, so it has no more of the files' paths than it needs.
    old, new = _told_apart(diff.before.file, diff.after.file)
    named = replace(diff, before=structs.replace(diff.before, file=old), after=structs.replace(diff.after, file=new))
    before, after, *notices = opening(named)
    sentences = [Text(line, "" if number else "bold") for number, line in enumerate(conclusion(diff))]
    sections: dict[str, Sequence[Block]] = {
        "sides": [before, after],
        "headline": sentences,
        "circumstances": [*circumstances(diff), *check_lines(diff)],
    }
    lines: dict[str, list[_Line]] = {}
    if diff.comparable:
        lines[diff.by] = _label_lines(diff)
        lines.setdefault("kernel", _kernel_lines(diff))
        sections["why"], sections["rank-table"] = elapsed_table(diff), rank_changes_table(every_row)
        # The whole list is in the table of labels, grouped by kernel.
        shown = [block for block in kernel_table(diff) if not isinstance(block, Text)]
        every_kernel = f"All {len(diff.all_kernels):,} kernels have a row with both times."
        sections["kernel-changes"], sections["work"] = [*shown, Text(every_kernel, "dim")], work_tables(every_row)
    parts = {name: blocks(section, "diff") for name, section in sections.items()}
    if diff.comparable:
        _add_links(diff, parts, lines[diff.by])
    of_rows = [line.path[0] for line in lines.get("kernel", ()) if len(line.path) == 1]
    kernels = KernelList([*(kernel.name for kernel in diff.all_kernels), *of_rows])
    return html_page(
        f"{old} → {new}",
        {
            "subtitle": "",
            "notices": [
                *(text for text, style, _ in notices if style == "yellow"),
                *filter_notice(diff.options.filter),
            ],
            "parts": parts,
            "bars": list(_bars(diff)) if diff.comparable else [],
            "warnings": list(_caveats(diff)),
            "start": {"by": diff.by, "basis": "after"},
            "trees": [_tree(diff, by, own, side, kernels) for by, own in lines.items() for side in ("after", "before")],
            "kernels": kernels.data(),
            "categories": [],
            "findings": [],
            "timelines": [],
        },
    )


def _told_apart(*files: str) -> list[str]:
    """The shortest endings that differ: `old/trace.json` and `new/trace.json`."""
    parts = [os.path.normpath(file).split(os.sep) for file in files]
    depths = range(1, max(map(len, parts)) + 1)
    depth = next((depth for depth in depths if parts[0][-depth:] != parts[1][-depth:]), 1)
    return [os.sep.join(each[-depth:]) for each in parts]


def _add_links(diff: DiffData, parts: dict[str, list[Json]], lines: list[_Line]) -> None:
    """From the sentences to the cells with their figures, and from the owners of a change to their labels."""
    place = {line.path: row for row, line in enumerate(lines)}

    def cells_of(paths: Sequence[Path]) -> Iterator[tuple[str, Json]]:
        for row in (place[path] for path in paths if path in place):
            yield from (
                (text, {"row": row, "cell": heading}) for heading, text in zip(HEADINGS, lines[row].cells, strict=True)
            )

    of_steps = [*cells_of_parts(parts, ("why", "rank-table"))]
    for sentence in parts["headline"]:
        is_of_kernels = sentence["text"].startswith("Kernel time")
        sentence["view"] = first_found(sentence["text"], [*cells_of([()])] if is_of_kernels else of_steps)
    failed = [row.path for row in diff.check.rows] if diff.check else []
    for sentence in parts["circumstances"][len(circumstances(diff)) + 1 :]:
        named = [path for path in failed if not path or path[-1] in sentence["text"]]
        sentence["view"] = first_found(sentence["text"], [*cells_of(sorted(named, key=len, reverse=True)), *of_steps])
    reasons = (reason for change in elapsed_changes(diff) for reason in change.reasons)
    labels = {
        reason_name(diff, each, True): each.path for each in reasons if each.owner == "gpu" and each.path in place
    }
    for row in (row for table in parts["why"] for row in table["rows"] if labels.get(row["name"])):
        row["view"] = {"row": place[labels[row["name"]]]}
    parts["kernel-changes"][-1]["view"] = {"by": "kernel", "at": "labels"}


def _bars(diff: DiffData) -> Iterator[Json]:
    for change in elapsed_changes(diff):
        kind, times = f"{change.kind} step, " if change.kind else "", steps_per_unit(diff, change.kind)
        # A pair shares its scale, so that the lengths of its bars compare.
        scale = max(change.before_ns, change.after_ns)
        yield elapsed_bar(f"{kind}before", change.before_ns, change.before_breakdown, scale, times)
        yield elapsed_bar(f"{kind}after", change.after_ns, change.after_breakdown, scale, times)


def _caveats(diff: DiffData) -> Iterator[Json]:
    for warning in diff.warnings:
        side, _, _ = warning.message.partition(": ")
        yield from caveats([warning], f"{side.capitalize()}: " if side in ("before", "after") else "", "diff")


def _label_line(diff: DiffData, row: DiffRow) -> _Line:
    cells = change_cells(row, steps_per_unit(diff))
    return _Line(row.path, row.judged_before_ns, row.judged_after_ns, row.noise_ns, row.verdict, cells, [])


def _kernel_line(diff: DiffData, name: str, change: KernelChange, kernels: Sequence[KernelChange]) -> _Line:
    """A single kernel is not tested against its noise, so it has a verdict only if it came or went."""
    verdict = "added" if change.before_ns is None else "removed" if change.after_ns is None else ""
    cells = (*kernel_cells(change, steps_per_unit(diff)), "", "")
    return _Line((name,), change.judged_before_ns, change.judged_after_ns, None, verdict, cells, list(kernels))


def _label_lines(diff: DiffData) -> list[_Line]:
    """The kernels of a label that an option cut from the tree go to the nearest row above it."""
    lines = {row.path: _label_line(diff, row) for row in diff.labels}
    unlabelled = diff.kernels_at.get((), ()) if len(lines) > 1 and (NO_LABEL,) not in lines else ()
    for path, kernels in diff.kernels_at.items():
        if path or not unlabelled:
            shown = next(path[:depth] for depth in range(len(path), -1, -1) if path[:depth] in lines)
            lines[shown].kernels.extend(kernels)
    if not unlabelled:
        return list(lines.values())
    fields = KernelChange.__struct_fields__[1:]
    total = KernelChange(NO_LABEL, *(sum(getattr(each, name) or 0 for each in unlabelled) or None for name in fields))
    return [*lines.values(), _kernel_line(diff, NO_LABEL, total, unlabelled)]


def _kernel_lines(diff: DiffData) -> list[_Line]:
    return [_label_line(diff, diff.labels[ROOT]), *(_kernel_line(diff, k.name, k, [k]) for k in diff.all_kernels)]


def _tree(diff: DiffData, by: str, lines: list[_Line], side: str, kernels: KernelList) -> Json:
    """The same rows for both sides. Only the widths of the flame graph's frames differ."""
    steps = steps_per_unit(diff)
    before, after = (
        [ns and ns * steps for ns in times]
        for times in zip(*((each.before_ns, each.after_ns) for each in lines), strict=True)
    )
    change = [new / old if old and new is not None else None for old, new in zip(before, after, strict=True)]
    noise = [line.noise_ns / line.before_ns if line.before_ns and line.noise_ns is not None else None for line in lines]
    cells = zip(*(line.cells for line in lines), strict=True)
    columns = [
        {"heading": heading, "cells": texts, "values": values}
        for heading, texts, values in zip(HEADINGS, cells, (before, after, change, noise, None), strict=True)
    ]
    caption = f"{label_caption(diff)} Noise: a change this small could be chance."
    if by != diff.by:
        columns, caption = columns[:3], f"{label_caption(diff)} Single kernels are not tested against noise here."
    widths = [ns or 0 for ns in (before if side == "before" else after)]
    colours = "Red is slower, blue is faster, grey is the same or unclear, and yellow is in one trace only."
    return outline([line.path for line in lines], by, kernels, {}) | {
        "basis": side,
        "mean_of": 1,
        "fold": False,
        "caption": f"Width is kernel time per {unit_of(diff)}, {side}. {colours}",
        "notes": "",
        "time_ns": widths,
        "self_ns": widths,
        "kernels": [
            [
                (kernels.number[k.name], (k.judged_before_ns or 0) * steps, (k.judged_after_ns or 0) * steps)
                for k in line.kernels
            ]
            for line in lines
        ],
        "diff": {"before_ns": before, "after_ns": after, "verdict": [line.verdict for line in lines]},
        "column_sets": [{"key": "change", "title": "Change", "caption": caption, "flat": False, "columns": columns}],
    }
