"""Finds the place on a page where a finding's own figure stands, for its link "Show me"."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from trace_tools.analyse.results import Finding
from trace_tools.render.report.page import Json
from trace_tools.render.report.trees import PageTrees

_FIGURE = re.compile(r"(?<![\w.])\d[\d,]*(?:\.\d+)?(?: (?:ns|µs|ms|s)\b|%)")


def evidence(finding: Finding, trees: PageTrees, parts: Mapping[str, list[Json]]) -> Json:
    """The view that marks the first of the message's figures that the page has. Failing that, it selects the row."""
    places = [*_in_the_row(finding, trees), *_in_other_parts(parts)]
    for figure in _FIGURE.findall(finding.message):
        if view := next((view for text, view in places if figure in _FIGURE.findall(text)), None):
            return view
    return trees.view_of(finding.path) or {"at": "labels"}


def _in_the_row(finding: Finding, trees: PageTrees) -> Iterator[tuple[str, Json]]:
    if found := trees.find(finding.path):
        key, row = found
        for columns in trees.data[key]["column_sets"]:
            for column in columns["columns"] if not columns["flat"] else ():
                yield column["cells"][row], trees.view_of(finding.path, key[0], columns["key"], column["heading"]) or {}


def _in_other_parts(parts: Mapping[str, list[Json]]) -> Iterator[tuple[str, Json]]:
    for part, blocks in parts.items():
        for number, block in enumerate(blocks):
            if "text" in block:
                yield block["text"], {"mark": f"{part}.{number}"}
            for row, line in enumerate(block.get("rows", ())):
                for cell, text in enumerate(line["cells"]):
                    yield text, {"mark": f"{part}.{number}.{row}.{cell}"}
