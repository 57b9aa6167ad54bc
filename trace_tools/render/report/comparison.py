"""The page of `graphlabel diff -o`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from trace_tools.analyse.compare.diff import DiffData
from trace_tools.render.diff import change_cells, change_percent, check_lines, conclusion, elapsed_changes, work_tables
from trace_tools.render.document import Text
from trace_tools.render.headline import filter_flags
from trace_tools.render.report.caveats import caveats
from trace_tools.render.report.page import Json, blocks, elapsed_bar, filter_notice, html_page
from trace_tools.render.report.trees import KernelList, outline
from trace_tools.util.words import counted, duration

_HEADINGS = ("Before", "After", "Change", "Noise", "Verdict")


def diff_page(diff: DiffData) -> str:
    names = [name for row in diff.labels for name in (*row.kernels_added, *row.kernels_removed)]
    of_rows = [row.path[0] for row in diff.labels if diff.by == "kernel" and len(row.path) == 1]
    kernels = KernelList([*(kernel.name for kernel in diff.kernels), *names, *of_rows])
    sides = {"Before": diff.before, "After": diff.after}
    sentences = [Text(line, "" if number else "bold") for number, line in enumerate(conclusion(diff))]
    simulated = filter(None, dict.fromkeys(side.simulated for side in sides.values()))
    return html_page(
        " → ".join(os.path.basename(side.file) for side in sides.values()),
        {
            "kind": "diff",
            "subtitle": "; ".join(f"{name}: {counted(side.steps, side.unit)}" for name, side in sides.items()),
            "notices": [*simulated, *filter_notice(filter_flags(diff.options.filter))],
            "headline": blocks([*sentences, *check_lines(diff)]),
            "bars": list(_bars(diff)),
            "warnings": list(_caveats(diff)),
            "start": {"by": "after", "fold": False, "columns": "change"},
            "trees": [_tree(diff, side, kernels) for side in ("after", "before")],
            "kernels": kernels.data(),
            "kernel_changes": [
                {
                    "kernel": kernels.number[each.name],
                    "change": "came" if each.before_ns is None else "went" if each.after_ns is None else "changed",
                    "cells": [
                        *("-" if ns is None else duration(ns) for ns in (each.before_ns, each.after_ns)),
                        change_percent(each.before_ns, each.after_ns),
                    ],
                }
                for each in diff.kernels
            ],
            "work": blocks(work_tables(replace(diff, view=replace(diff.view, all_rows=True)))),
        },
    )


def _bars(diff: DiffData) -> Iterator[Json]:
    for change in elapsed_changes(diff):
        kind = f"{change.kind}, " if change.kind else ""
        # A pair shares its scale, so that the lengths of its bars compare.
        scale = {"scale_ns": max(change.before_ns, change.after_ns)}
        yield elapsed_bar(f"{kind}before", change.before_ns, change.before_breakdown) | scale
        yield elapsed_bar(f"{kind}after", change.after_ns, change.after_breakdown) | scale


def _caveats(diff: DiffData) -> Iterator[Json]:
    for warning in diff.warnings:
        side, _, _ = warning.message.partition(": ")
        yield from caveats([warning], f"{side.capitalize()}: " if side in ("before", "after") else "")


def _tree(diff: DiffData, side: str, kernels: KernelList) -> Json:
    """The same rows for both sides. Only the widths of the flame graph's frames differ."""
    rows = diff.labels
    columns = zip(_HEADINGS, zip(*map(change_cells, rows), strict=True), strict=True)
    caption = f"Summed kernel time per {diff.after.unit}. Noise: a change this small could be chance."
    return outline([row.path for row in rows], diff.by, kernels, {}) | {
        "by": side,
        "fold": False,
        "time_ns": [getattr(row, f"{side}_ns") or 0 for row in rows],
        "before_ns": [row.before_ns for row in rows],
        "after_ns": [row.after_ns for row in rows],
        "verdict": [row.verdict for row in rows],
        "came": [[kernels.number[name] for name in row.kernels_added] for row in rows],
        "went": [[kernels.number[name] for name in row.kernels_removed] for row in rows],
        "column_sets": {"change": {"title": "Change", "caption": caption, "columns": list(columns)}},
    }
