"""The page of `graphlabel diff -o`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from trace_tools.analyse.compare.results import DiffData
from trace_tools.render.diff import change_cells, work_tables
from trace_tools.render.diff_words import check_lines, conclusion, elapsed_changes
from trace_tools.render.document import Block, Text
from trace_tools.render.report.caveats import caveats
from trace_tools.render.report.page import Json, blocks, elapsed_bar, filter_notice, html_page
from trace_tools.render.report.trees import KernelList, outline
from trace_tools.util.words import counted

_HEADINGS = ("Before", "After", "Change", "Noise", "Verdict")


def diff_page(diff: DiffData) -> str:
    names = [name for row in diff.labels for name in (*row.kernels_added, *row.kernels_removed)]
    of_rows = [row.path[0] for row in diff.labels if diff.by == "kernel" and len(row.path) == 1]
    kernels = KernelList([*(kernel.name for kernel in diff.kernels), *names, *of_rows])
    sides = {"Before": diff.before, "After": diff.after}
    sentences = [Text(line, "" if number else "bold") for number, line in enumerate(conclusion(diff))]
    simulated = filter(None, dict.fromkeys(side.simulated for side in sides.values()))
    every_row = replace(diff, view=replace(diff.view, all_rows=True))
    parts: dict[str, list[Block]] = {"headline": [*sentences, *check_lines(diff)], "work": work_tables(every_row)}
    return html_page(
        " → ".join(os.path.basename(side.file) for side in sides.values()),
        {
            "subtitle": "; ".join(f"{name}: {counted(side.steps, side.unit)}" for name, side in sides.items()),
            "notices": [*simulated, *filter_notice(diff.options.filter)],
            "parts": {name: blocks(part, "diff") for name, part in parts.items()},
            "bars": list(_bars(diff)),
            "warnings": list(_caveats(diff)),
            "start": {"by": diff.by, "basis": "after"},
            "trees": [_tree(diff, side, kernels) for side in ("after", "before")],
            "kernels": kernels.data(),
            "categories": [],
            "findings": [],
            "timelines": [],
        },
    )


def _bars(diff: DiffData) -> Iterator[Json]:
    for change in elapsed_changes(diff):
        kind = f"{change.kind}, " if change.kind else ""
        # A pair shares its scale, so that the lengths of its bars compare.
        scale = max(change.before_ns, change.after_ns)
        yield elapsed_bar(f"{kind}before", change.before_ns, change.before_breakdown, scale)
        yield elapsed_bar(f"{kind}after", change.after_ns, change.after_breakdown, scale)


def _caveats(diff: DiffData) -> Iterator[Json]:
    for warning in diff.warnings:
        side, _, _ = warning.message.partition(": ")
        yield from caveats([warning], f"{side.capitalize()}: " if side in ("before", "after") else "", "diff")


def _tree(diff: DiffData, side: str, kernels: KernelList) -> Json:
    """The same rows for both sides. Only the widths of the flame graph's frames differ."""
    rows = diff.labels
    cells = zip(*map(change_cells, rows), strict=True)
    before, after = [row.before_ns for row in rows], [row.after_ns for row in rows]
    change = [row.change_ns / row.before_ns if row.before_ns and row.after_ns is not None else None for row in rows]
    noise = [row.noise_ns / row.before_ns if row.before_ns and row.noise_ns is not None else None for row in rows]
    columns = [
        {"heading": heading, "cells": texts, "values": values}
        for heading, texts, values in zip(_HEADINGS, cells, (before, after, change, noise, None), strict=True)
    ]
    caption = f"Summed kernel time per {diff.after.unit}. Noise: a change this small could be chance."
    widths = [ns or 0 for ns in (before if side == "before" else after)]
    return outline([row.path for row in rows], diff.by, kernels, {}) | {
        "basis": side,
        "fold": False,
        "caption": f"Width is kernel time {side}. Red is slower, blue is faster, and yellow is in one trace only.",
        "time_ns": widths,
        "self_ns": widths,
        "kernels": [[] for _ in rows],
        "diff": {"before_ns": before, "after_ns": after, "verdict": [row.verdict for row in rows]},
        "column_sets": [{"key": "change", "title": "Change", "caption": caption, "flat": False, "columns": columns}],
    }
