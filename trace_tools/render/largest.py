"""Which rows of a long tree a table shows."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.sort_filter import children
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_name
from trace_tools.model.blocks import is_block, proven
from trace_tools.model.paths import ROOT, Path

#: The most rows without --auto, and where an option says which rows to show.
_ROWS, _ASKED_FOR = 50, 200
#: Under one label.
_SIBLINGS = 12
#: Of numbered siblings a cut tree shows so many, and only the first one's children.
_INSTANCES = 4
#: The first screen leaves out rows with less than this share of the time, once it has to leave out any.
TRIFLE = 0.005


def largest_rows(summary: SummaryData, room: int) -> Sequence[LabelRow]:
    """`room` is the number of lines to fill under `--auto`, unless an option says which rows to show."""
    rows, view = summary.labels, summary.view
    if view.all_rows:
        return rows
    if view.cuts:
        most = most_rows_asked_for(view)
        return rows[:most] if view.flat else _grown(summary, rows, most, siblings=most, least=0)
    if view.auto and not view.flat and not GROUPINGS[summary.options.by].inverted:
        # The positions of a block have a table of their own.
        rows = tuple(row for row in rows if len(row.path) <= len(proven(row.path)) + 1)
    most = room if view.auto else _ROWS
    if len(rows) <= most or view.flat:
        return rows[:most]
    return _grown(summary, rows, most, _SIBLINGS, TRIFLE * rows[ROOT].time_ns if view.auto else 0)


def is_link(summary: SummaryData, row: LabelRow, below: Sequence[LabelRow]) -> bool:
    """Whether the row only leads to its one child, so that the first screen gives the two one line."""
    if not (summary.view.auto and row.path and len(below) == 1 and below[0].events == row.events):
        return False
    if summary.options.by != "label" and len(row.path) == 1:
        return False  # the top of the tree is what was asked for
    # A line has one time per call, and that of a layer or a block is too good to lose.
    return GROUPINGS[summary.options.by].inverted or not (stands_for_several(row) or is_block(row.path[-1]))


def stands_for_several(row: LabelRow) -> bool:
    """As `layers.*` does. A row below that has several instances too, but no star in its own name."""
    return (row.instances or 0) > 1 and "*" in row.path[-1]


def most_rows_asked_for(view: ViewOptions) -> int:
    """The cap where an option says which rows to show."""
    return max(_ASKED_FOR, (view.top or 0) + 1)


class _Waiting(NamedTuple):
    """A row whose parent is shown. The least of these comes next."""

    #: False for a row that is worth more than its time: one at the top under --by, or the rest of a line.
    is_ordinary: bool
    negative_time: int
    row: int


def _grown(summary: SummaryData, rows: Sequence[LabelRow], most: int, siblings: int, least: float) -> list[LabelRow]:
    """Grows the tree from its root, always by the row with the most time, until it has `most` lines.

    A row shows at most `siblings` children, and none with less time than `least`.
    """
    view, by = summary.view, summary.options.by
    below = children(rows)
    place = {row.path: index for index, row in enumerate(rows)}
    kept: set[Path] = set()
    # `layers.1` and later are shown without their children, which are those of `layers.0` again.
    closed: set[Path] = set()

    def worth_showing(row: LabelRow, folds_names: bool) -> Iterator[LabelRow]:
        alike: Counter[str] = Counter()
        for child in below[row.path]:
            name = fold_name(child.path[-1]) if folds_names else child.path[-1]
            alike[name] += 1
            if alike[name] > 1:
                closed.add(child.path)
            if alike[name] <= _INSTANCES and (child.time_ns >= least or view.sort not in (None, "time")):
                yield child

    waiting, lines = [_Waiting(False, 0, ROOT)], 0
    while waiting and lines < most:
        row = rows[heapq.heappop(waiting).row]
        kept.add(row.path)
        shares_a_line = is_link(summary, row, below[row.path])
        if not shares_a_line:
            lines += 1
        if row.path in closed:
            continue
        is_top = by != "label" and not row.path
        shown, room = list(worth_showing(row, folds_names=not (is_top or view.cuts))), siblings
        if is_top:
            # Whoever asks for kernels or categories wants to see those before the labels under them.
            room = max(siblings, most // 2 if any(below[child.path] for child in shown) else most)
        for child in shown[:room]:
            heapq.heappush(waiting, _Waiting(not (is_top or shares_a_line), -child.time_ns, place[child.path]))
    for path in list(kept):
        # "… 1 more" would take the same line as that row does.
        hidden = [child.path for child in below[path] if child.path not in kept]
        if len(hidden) == 1 < len(below[path]):
            kept.update(hidden)
    return [row for row in rows if row.path in kept]
