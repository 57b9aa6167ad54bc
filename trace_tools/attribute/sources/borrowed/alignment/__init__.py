"""Pairs the events of a replay with a sequence of launches that may differ a little. Knows nothing of labels."""

from trace_tools.attribute.sources.borrowed.alignment.basics import (
    AlignmentBudget,
    Alignments,
    KernelSequence,
    TooCostly,
)
from trace_tools.attribute.sources.borrowed.alignment.branches import align_branches
from trace_tools.attribute.sources.borrowed.alignment.in_order import align_in_order
from trace_tools.attribute.sources.borrowed.alignment.stretches import EDIT, StretchFit, nearest_stretches

__all__ = [
    "EDIT",
    "AlignmentBudget",
    "Alignments",
    "KernelSequence",
    "StretchFit",
    "TooCostly",
    "align_branches",
    "align_in_order",
    "nearest_stretches",
]
