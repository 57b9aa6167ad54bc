"""The categories of a trace's GPU events. The rules themselves are in `trace_tools.model.categories`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from trace_tools.model.categories import COMMUNICATION, COPY_KINDS, UserRule, by_user, event_category
from trace_tools.model.categories.communication import communicates
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Bools, Interner, Ints, windows

#: A kernel shorter than this costs about as much to start as to run.
TINY_NS = 5_000


def is_kernel(trace: Trace) -> Bools:
    """For each signature: whether it is no copy or memset."""
    return np.array([signature.kind not in COPY_KINDS for signature in trace.signatures], bool)


def is_communication(trace: Trace, user_rules: Sequence[UserRule] = ()) -> Bools:
    """For each signature: whether it is a collective, whose time includes waiting for other ranks."""

    @functools.cache
    def judge(name: str) -> bool:
        chosen = by_user(name, user_rules)
        return chosen == COMMUNICATION if chosen else communicates(name)

    return np.array([judge(signature.name) for signature in trace.signatures], bool)


def signature_categories(trace: Trace, user_rules: Sequence[UserRule] = ()) -> tuple[list[str], Ints]:
    """The categories that occur, and each signature's, from names alone."""
    names: Interner[str] = Interner()
    numbers = names.numbers(event_category(kind, name, None, tuple(user_rules)) for kind, name, *_ in trace.signatures)
    return list(names), numbers


def event_categories(
    trace: Trace, user_rules: Sequence[UserRule] = (), op: Ints | None = None, op_names: Sequence[str] = ()
) -> tuple[list[str], Ints]:
    """The categories that occur, and each event's. `op` gives each event's place in `op_names`, or -1."""
    names: Interner[str] = Interner()
    ops, rules = [None, *op_names], tuple(user_rules)
    of_event = np.empty(len(trace.gpu), np.int32)
    for rows in windows(len(of_event)):
        key = trace.gpu.signature[rows].astype(np.int64) * len(ops) + (0 if op is None else op[rows] + 1)
        pairs, pair_of = np.unique(key, return_inverse=True)
        kinds = ((trace.signatures[pair // len(ops)], ops[pair % len(ops)]) for pair in pairs.tolist())
        found = names.numbers(event_category(what.kind, what.name, op_name, rules) for what, op_name in kinds)
        of_event[rows] = found[pair_of]
    return list(names), of_event
