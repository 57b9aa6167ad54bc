"""Pairs the events of a replay with a sequence of launches that may differ a little. Knows nothing of labels."""

from .basics import AlignmentBudget, Alignments, KernelSequence, TooCostly
from .branches import align_branches
from .in_order import align_in_order
from .stretches import EDIT, StretchFit, nearest_stretches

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
