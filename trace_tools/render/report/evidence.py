"""Finds the place on a page where a finding's own figure stands, for its link "Show me".

A finding's `show` names the table that has its figure, and its message has that figure first. In that table, a row that
the finding names is tried before the others, since two rows may have the same figure by chance.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trace_tools.analyse.results import Finding
from trace_tools.model.paths import ROOT
from trace_tools.render.report.page import Json
from trace_tools.render.report.trees import PageTree, PageTrees

_FIGURE = re.compile(r"(?<![\w.])[+-]?\d[\d,]*(?:\.\d+)?(?: (?:ns|µs|ms|s)\b|%)")
#: The parts of a page whose tables are in the headline's unit.
_PARTS = ("about-ranks", "account", "rank-table")

#: The text of a cell, and the view that marks it.
_Cells = Iterator[tuple[str, Json]]


def evidence(finding: Finding, trees: PageTrees, parts: Mapping[str, list[Json]]) -> Json | None:
    """The view that marks the first figure of the finding's message, if a table that it points to has that."""
    if not (figure := _FIGURE.search(finding.message)):
        return None
    in_trees, in_parts = _in_trees(finding, trees), cells_of_parts(parts, _PARTS, finding.message)
    is_of_the_account = "--idle" in finding.show or finding.code == "straggler"
    cells = itertools.chain(in_parts, in_trees) if is_of_the_account else in_trees
    return next((view for text, view in cells if text == figure[0]), None)


def first_found(sentence: str, cells: Sequence[tuple[str, Json]]) -> Json | None:
    """The view that marks the first of a sentence's figures that is among `cells`."""
    return next((view for figure in _FIGURE.findall(sentence) for text, view in cells if text == figure), None)


def _in_trees(finding: Finding, trees: PageTrees) -> _Cells:
    flags = dict(itertools.pairwise(finding.show))
    by = flags.get("--by", "label")
    if by == "label":
        rows = [*trees.find(finding.path), *itertools.islice(trees.find(()), 1)]
    else:
        tops = [
            (tree, n) for tree in trees.trees if tree.by == by for n, row in enumerate(tree.rows) if len(row.path) == 1
        ]
        rows = sorted(tops, key=lambda top: not _is_named(top[0].rows[top[1]].path[0], finding.message))
    for tree, row in rows:
        yield from _in_a_row(tree, row, finding.show)


def _in_a_row(tree: PageTree, row: int, show: tuple[str, ...]) -> _Cells:
    for columns in sorted(tree.column_sets, key=lambda each: f"--{each.key}" not in show):
        if not columns.flat and (columns.key == "time" or f"--{columns.key}" in show):
            for column in columns.columns:
                if row != ROOT or column.heading != "Share":
                    yield column.of_label(tree.rows[row]), tree.view(row, columns.key, column.heading)


def cells_of_parts(parts: Mapping[str, list[Json]], wanted: Iterable[str], message: str = "") -> _Cells:
    """The rows that `message` names come first."""
    rows = [
        (row, f"{part}.{block}.{place}")
        for part in wanted
        for block, table in enumerate(parts[part])
        for place, row in enumerate(table.get("rows", ()))
    ]
    for row, prefix in sorted(rows, key=lambda each: not _is_named(each[0]["name"], message)):
        for cell, text in enumerate(row["cells"]):
            yield text, {"mark": f"{prefix}.{cell}"}


def _is_named(name: str, message: str) -> bool:
    """Most of its words are in the message: `idle with work launched but not running`, or `gemm`."""
    words = re.findall(r"\w+", name.lower())
    return 3 * sum(word in message.lower() for word in words) >= len(words) > 0
