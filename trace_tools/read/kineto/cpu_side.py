"""Collects runtime calls, and the ranges, ops and frames that say where a launch came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from trace_tools.model.trace import OpInputs, Role, Signature, Thread
from trace_tools.read import roles
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.kineto.events import BATCH, AnyEvent, nanoseconds
from trace_tools.read.roles import Group
from trace_tools.read.tables import Columns, LazyDict, track_id
from trace_tools.util.arrays import ints


class CpuSide:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._details = builder.options.details
        self._pending: dict[int, list[AnyEvent]] = defaultdict(list)
        self._thread: LazyDict[int] = LazyDict(lambda pair: builder.threads[Thread(*map(track_id, pair))])
        self._call_is_kept: LazyDict[bool] = LazyDict(
            lambda name: roles.call_matters(name) or roles.call_waits(name) or self._details and roles.call_forks(name)
        )
        self._op_has_role: LazyDict[bool] = LazyDict(lambda name: roles.role_of_op(name) is not Role.OP)

    def add(self, group: int, events: Iterable[AnyEvent], regular: bool) -> None:
        self._pending[group] += self._worth_converting(group, events)
        if len(self._pending[group]) >= BATCH or not regular:
            self._convert(group, regular)

    def flush(self, regular: bool) -> None:
        for group in self._pending:
            self._convert(group, regular)

    def _worth_converting(self, group: int, events: Iterable[AnyEvent]) -> Iterable[AnyEvent]:
        """Most events say nothing about labels. The builder would drop them too, but only after time is spent."""
        if group == Group.CALL:
            is_kept = self._call_is_kept
            return [e for e in events if is_kept[e.name]]
        if group == Group.FRAME and not self._details:
            prefix = roles.MODULE_PREFIX
            return [e for e in events if prefix in e.name]
        if group == Group.OP and not self._details:
            has_role = self._op_has_role
            return [e for e in events if e.args.sequence >= 0 or has_role[e.name]]
        return events

    def _convert(self, group: int, regular: bool) -> None:
        events, self._pending[group] = self._pending[group], []
        if events:
            start = nanoseconds([e.ts for e in events], regular)
            duration = nanoseconds([e.dur for e in events], regular)
            self._builder.add(group, self.columns(group, events) | {"start": start, "duration": duration})

    def columns(self, group: int, events: list[AnyEvent]) -> Columns:
        thread = self._thread
        return {
            "thread": ints([thread[e.pid, e.tid] for e in events]),
            "name": self._builder.names.numbers([e.name for e in events]),
            **(self._call_columns(events) if group == Group.CALL else self._op_columns(group, events)),
        }

    def _call_columns(self, events: list[AnyEvent]) -> Columns:
        names, signatures = self._builder.names, self._builder.signatures
        args = [e.args for e in events]
        columns = {"correlation": ints([a.correlation for a in args])}
        if any([a.kernel for a in args]):  # noqa: C419 (a list is faster)
            columns["kernel"] = ints([names[a.kernel] if a.kernel else -1 for a in args])
            if self._details:
                columns["signature"] = ints(
                    signatures[Signature("kernel", a.kernel, a.grid, a.block, -1)] if a.kernel else -1 for a in args
                )
        return columns

    def _op_columns(self, group: int, events: list[AnyEvent]) -> Columns:
        args = [e.args for e in events]
        columns = {
            "sequence_number": ints([a.sequence for a in args]),
            "forward_thread": ints([a.forward_thread for a in args]),
        }
        if self._details and group in (Group.OP, Group.OLD_OP, Group.RANGE):
            inputs: LazyDict[int] = LazyDict(lambda texts: self._builder.op_inputs[OpInputs(*texts)])
            # Adding to empty bytes is the fastest way to copy a `Raw`.
            columns["inputs"] = ints(
                [inputs[b"" + a.dims, b"" + a.types, b"" + a.strides, b"" + a.concrete] for a in args]
            )
        return columns
