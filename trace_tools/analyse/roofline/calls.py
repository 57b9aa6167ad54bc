"""Which op call, or which declaring label, each GPU event counts for. However calls nest, that is only one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trace_tools.analyse.events import event_table
from trace_tools.analyse.roofline.formulas import MOST, Work, work_of
from trace_tools.analyse.roofline.older_traces import completed
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.op_calls import CallTree, declared_work, op_calls
from trace_tools.model.labelmap import OpCall
from trace_tools.util.arrays import Bools, Ints, ints, sum_by, take, with_ancestors


class CountedCalls(NamedTuple):
    tree: CallTree[OpCall]
    #: For each description in `tree`.
    works: list[Work | None]
    #: For each GPU event, the row of the outermost call around it that has a formula, or -1.
    of_event: Ints


class Declarations(NamedTuple):
    #: For each GPU event, the row of the entry whose figures it shares in, or -1.
    of_event: Ints
    flops: Ints
    bytes: Ints


def counted_calls(labelled: LabelledTrace) -> CountedCalls:
    """A convolution is four nested ops and up to seven kernels. All of them count for the outermost."""
    tree = completed(op_calls(labelled, event_table(labelled).op_of_launch))
    works = list(map(work_of, tree.descriptions))
    has_formula = np.array([work is not None for work in works], bool)[tree.description]
    return CountedCalls(tree, works, take(_outermost(tree.parent, has_formula), tree.of_event))


def declarations(labelled: LabelledTrace) -> Declarations:
    """An entry's own events get what it declares, less what the entries inside it declare.

    Where that cannot be, as when the inner ones declare more, the outer one is believed and replaces them.
    """
    tree = declared_work(labelled)
    rows = len(tree.parent)
    has_own_events = np.bincount(tree.of_event + 1, minlength=rows + 1)[1:] > 0
    figures = ([work.flops for work in tree.descriptions], [work.bytes for work in tree.descriptions])
    ran = with_ancestors(tree.of_event, tree.parent)
    declared = [ints(min(max(each or 0, 0), MOST) for each in figure)[tree.description] * ran for figure in figures]
    left = [figure - sum_by(tree.parent + 1, figure, rows + 1)[1:] for figure in declared]
    replaces = np.logical_or.reduce([(figure < 0) | (figure > 0) & ~has_own_events for figure in left])
    outermost = _outermost(tree.parent, replaces)
    flops, moved = (np.where(replaces, whole, rest) for whole, rest in zip(declared, left, strict=True))
    return Declarations(take(np.where(outermost >= 0, outermost, np.arange(rows)), tree.of_event), flops, moved)


def _outermost(parent: Ints, is_marked: Bools) -> Ints:
    """For each row, the outermost marked one among itself and its ancestors, or -1."""
    found = np.full(len(parent), -1, np.int32)
    rows = ancestor = np.arange(len(parent), dtype=np.int32)
    while len(rows):
        marked = is_marked[ancestor]
        found[rows[marked]] = ancestor[marked]
        above = parent[ancestor]
        rows, ancestor = rows[above >= 0], above[above >= 0]
    return found
