"""The table of events: the one place that says what is known of each GPU event of a process.

Summaries, diffs, findings, reports, `annotate` and `graphlabel events` all read it. A column is worked out when it is
first asked for, and only once. Every column has a row per event, in the order of `trace.gpu`, which has the columns
that come straight from the file: `start`, `duration`, `signature` and `lane`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from trace_tools.analyse import wall_time
from trace_tools.analyse.phases import PHASES, event_phases
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.sources.match import Match, Scopes
from trace_tools.attribute.timeline.nesting import innermost
from trace_tools.attribute.timeline.ops import TensorInputs, source_line, tensor_inputs, user_frames
from trace_tools.model import markers
from trace_tools.model.categories import COMMUNICATION, COPY_KINDS, UserRule, by_user, event_category
from trace_tools.model.categories.communication import communicates
from trace_tools.model.labelmap import Node
from trace_tools.model.paths import Path
from trace_tools.model.trace import Collective, Role
from trace_tools.util.arrays import Bools, Interner, Ints, narrow, take, windows

T = TypeVar("T", bound=Hashable)


class Coded(Generic[T]):
    """A column with few distinct values. The value of event `n` is `values[codes[n]]`."""

    def __init__(self, values: list[T], codes: Ints) -> None:
        self.values, self.codes = values, codes

    def equals(self, value: T) -> Bools:
        return np.array([each == value for each in self.values], bool)[self.codes]


def event_table(labelled: LabelledTrace, category_rules: tuple[UserRule, ...] = ()) -> EventTable:
    """Everyone who asks for the table of a trace gets the same one."""
    return labelled.once(EventTable, category_rules)


class EventTable:
    def __init__(self, labelled: LabelledTrace, category_rules: tuple[UserRule, ...]) -> None:
        self._labelled, self._trace, self._category_rules = labelled, labelled.trace, category_rules

    # What it is.

    @cached_property
    def name(self) -> Coded[str]:
        names: Interner[str] = Interner()
        of_signature = narrow(names.numbers(signature.name for signature in self._trace.signatures))
        return Coded(list(names), of_signature[self._trace.gpu.signature])

    @cached_property
    def category(self) -> Coded[str]:
        """From its op where that is known, else from its name."""
        names: Interner[str] = Interner()
        signatures, ops = self._trace.signatures, self.op.values

        @functools.cache
        def of_pair(pair: int) -> int:
            what, op = signatures[pair // len(ops)], ops[pair % len(ops)]
            return names[event_category(what.kind, what.name, op, self._category_rules)]

        codes = np.empty(len(self._trace.gpu), np.int16)
        for rows in windows(len(codes)):
            key = self._trace.gpu.signature[rows].astype(np.int64) * len(ops) + self.op.codes[rows]
            pairs, pair_of = np.unique(key, return_inverse=True)
            codes[rows] = np.fromiter(map(of_pair, pairs.tolist()), np.int16)[pair_of]
        return Coded(list(names), codes)

    @cached_property
    def phase(self) -> Coded[str]:
        return Coded(list(PHASES), event_phases(self._labelled, self.category.equals("optimizer")))

    # These three have a row per signature: index them with `trace.gpu.signature`.

    @cached_property
    def signature_is_kernel(self) -> Bools:
        return np.array([signature.kind not in COPY_KINDS for signature in self._trace.signatures], bool)

    @cached_property
    def signature_communicates(self) -> Bools:
        """Whether it is a collective, whose time includes waiting for other ranks."""

        @functools.cache
        def judge(name: str) -> bool:
            chosen = by_user(name, self._category_rules)
            return chosen == COMMUNICATION if chosen else communicates(name)

        return np.array([judge(signature.name) for signature in self._trace.signatures], bool)

    @cached_property
    def signature_computes(self) -> Bools:
        return self.signature_is_kernel & ~self.signature_communicates

    # How long it takes. `wall_time.py` has an example.

    @property
    def own_time(self) -> Ints:
        """Its duration from the end of the event before it on its stream, so that an early launch costs nothing."""
        return self._own_and_wall_times[0]

    @property
    def wall_time(self) -> Ints:
        """Its share of the time in which its device was busy."""
        return self._own_and_wall_times[1]

    @cached_property
    def _own_and_wall_times(self) -> tuple[Ints, Ints]:
        kinds = [self.signature_computes, self.signature_communicates]
        kind = np.select(kinds, [wall_time.COMPUTE, wall_time.COMMUNICATION], wall_time.COPY)
        return wall_time.own_and_wall_times(self._trace, kind)

    # What launched it. None stands for what was not recorded.

    @cached_property
    def op(self) -> Coded[str | None]:
        """The innermost op."""
        name = take(self._trace.cpu[Role.OP].name, self.op_of_launch)
        return self._origin(name, self._trace.names.__getitem__, lambda node: node.op)

    @cached_property
    def inputs(self) -> Coded[TensorInputs | None]:
        """The shapes and dtypes of that op's tensors."""
        return self._origin(
            take(self._trace.cpu[Role.OP].inputs, self.op_of_launch),
            lambda number: tensor_inputs(*self._trace.op_inputs[number][:2]),
            lambda node: None if node.shapes is None else TensorInputs(node.shapes, node.dtypes),
        )

    @cached_property
    def line(self) -> Coded[str | None]:
        """The user's code, as `file:line`. For a backward event, its forward code."""
        frame = user_frames(self._trace, self._eager_thread, self._labelled.launches.time)
        return self._origin(frame, lambda name: source_line(self._trace.names[name]), lambda node: node.source)

    @cached_property
    def fused_lines(self) -> Coded[tuple[str, ...] | None]:
        """For a replayed kernel that was compiled from several lines: all of those, beginning with its `line`."""
        return self._origin(np.full(len(self._labelled.launches), -1), lambda _: None, lambda node: node.lines)

    @cached_property
    def fused(self) -> Coded[tuple[Path, ...] | None]:
        """For a compiled kernel, the labels whose ops were fused into it, each as a path below the event's own."""
        ranges = self._trace.cpu[Role.FUSED]
        marker = take(ranges.name, innermost(ranges, self._eager_thread, self._labelled.launches.time))
        return self._origin(marker, lambda name: markers.parse_fused(self._trace.names[name]), lambda node: node.fused)

    @cached_property
    def collective(self) -> Coded[Collective | None]:
        """The name, size and group of a collective's kernel: from the profiler's notes on it, or from its node."""
        captured = self._origin(np.full(len(self._eager_thread), -1), lambda _: None, _collective_of)
        noted = self._trace.gpu.collective
        if not self._trace.collectives:
            return captured
        codes = np.where(noted >= 0, noted.astype(np.int64) + len(captured.values), captured.codes)
        return Coded([*captured.values, *self._trace.collectives], narrow(codes))

    @cached_property
    def op_of_launch(self) -> Ints:
        """A row per launch: the row of the innermost op around it among `Role.OP`, or -1."""
        return innermost(self._trace.cpu[Role.OP], self._eager_thread, self._labelled.launches.time)

    @property
    def _eager_thread(self) -> Ints:
        """Each launch's thread, but -1 for a replay: the op around its launch is not that of any of its kernels."""
        return np.where(self._labelled.launches.is_replay, -1, self._labelled.launches.thread)

    def _origin(
        self, of_launch: Ints, decode: Callable[[int], T | None], of_node: Callable[[Node], T | None]
    ) -> Coded[T | None]:
        """An eager event gets what `decode` makes of its launch's number, and a replayed one what its node has."""
        launches, replays = self._labelled.launches, self._labelled.replays
        values: Interner[T | None] = Interner({None: 0})
        numbers, number_of = np.unique(of_launch, return_inverse=True)
        eager = values.numbers(decode(number) if number >= 0 else None for number in numbers.tolist())[number_of]
        of_nodes: dict[Scopes, Ints] = {}
        of_events: dict[Match, Ints] = {}
        for match in filter(None, dict.fromkeys(replays.match)):
            if match.scopes not in of_nodes:
                of_nodes[match.scopes] = narrow(values.numbers(map(of_node, match.scopes.graph.nodes)))
            if of_nodes[match.scopes].any():
                of_events[match] = take(of_nodes[match.scopes], match.node, 0)
        codes = launches.per_event(eager.astype(np.min_scalar_type(-len(values))))
        for launch, found in zip(replays.launch.tolist(), replays.match, strict=True) if of_events else ():
            if found and found in of_events:
                codes[launches.rows(launch)] = of_events[found]
        return Coded(list(values), codes)


def _collective_of(node: Node) -> Collective | None:
    if (noted := node.collective) is None:
        return None
    return Collective(noted.name, noted.elements_in, noted.elements_out, noted.group_size, noted.dtype)
