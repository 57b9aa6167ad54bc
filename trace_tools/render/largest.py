"""Which rows of a long tree a table shows."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence

from ..analyse.fold import fold_name
from ..analyse.group_by import GROUPINGS
from ..analyse.metrics import LabelRow
from ..analyse.sort_filter import children
from ..analyse.summary import SummaryData
from ..model.blocks import is_block, proven
from ..model.paths import ROOT, Path

#: The most rows: on the first screen, without --auto, and where an option says which rows to show.
_FIRST_SCREEN, _ROWS, _ASKED_FOR = 24, 50, 200
#: Under one label.
_SIBLINGS = 12
#: Of numbered siblings a cut tree shows so many, and only the first one's children.
_INSTANCES = 4
#: The first screen leaves out rows with less than this share of the time, once it has to leave out any.
TRIFLE = 0.005


def largest_rows(summary: SummaryData) -> Sequence[LabelRow]:
    rows, view = summary.labels, summary._view
    if view.all_rows:
        return rows
    if view.cuts:
        most = max(_ASKED_FOR, (view.top or 0) + 1)
        return rows[:most] if view.flat else _grown(summary, rows, most, most, 0)
    if view.auto and not view.flat and not GROUPINGS[summary._options.by].inverted:
        # The positions of a block have a table of their own.
        rows = tuple(row for row in rows if len(row.path) <= len(proven(row.path)) + 1)
    most = _FIRST_SCREEN if view.auto else _ROWS
    if len(rows) <= most or view.flat:
        return rows[:most]
    return _grown(summary, rows, most, _SIBLINGS, TRIFLE * rows[ROOT].time_ns if view.auto else 0)


def is_link(summary: SummaryData, row: LabelRow, below: Sequence[LabelRow]) -> bool:
    """Whether the row only leads to its one child, so that the first screen gives the two one line."""
    if not (summary._view.auto and row.path and len(below) == 1 and below[0].events == row.events):
        return False
    if summary._options.by != "label" and len(row.path) == 1:
        return False  # the top of the tree is what was asked for
    # A line has one time per call, and that of a layer or a block is too good to lose.
    is_folded = (row.instances or 0) > 1 and "*" in row.path[-1] or is_block(row.path[-1])
    return GROUPINGS[summary._options.by].inverted or not is_folded


def _grown(summary: SummaryData, rows: Sequence[LabelRow], most: int, siblings: int, least: float) -> list[LabelRow]:
    """Grows the tree from its root, always by the row with the most time."""
    view, by = summary._view, summary._options.by
    below = children(rows)
    place = {row.path: index for index, row in enumerate(rows)}
    kept: set[Path] = set()
    repeats: set[Path] = set()
    pending, lines = [(0, 0, ROOT)], 0
    while pending and lines < most:
        row = rows[heapq.heappop(pending)[-1]]
        kept.add(row.path)
        lines += not (links := is_link(summary, row, below[row.path]))
        is_top = by != "label" and not row.path
        alike: Counter[str] = Counter()
        shown = []
        for child in below[row.path] if row.path not in repeats else ():
            alike[name := child.path[-1] if is_top or view.cuts else fold_name(child.path[-1])] += 1
            if alike[name] > 1:
                repeats.add(child.path)
            if alike[name] <= _INSTANCES and (child.time_ns >= least or view.sort not in (None, "time")):
                shown.append(child)
        # Whoever asks for kernels or categories wants to see those before the labels under them.
        at_top = most // 2 if any(below[child.path] for child in shown) else most
        for child in shown[: max(siblings, at_top) if is_top else siblings]:
            heapq.heappush(pending, (not (is_top or links), -child.time_ns, place[child.path]))
    return [row for row in rows if row.path in kept]
