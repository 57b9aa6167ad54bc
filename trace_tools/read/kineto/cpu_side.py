"""Collects runtime calls, and the ranges, ops and frames that say where a launch came from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from trace_tools.model.trace import Calls, CpuEvents, OpInputs, Role, Signature, Thread
from trace_tools.util.arrays import Bools, Interner, Ints, ints, run_starts

from ..tables import BATCH, Columns, Memo, Table, timed, track_id
from . import roles
from .events import AnyEvent
from .roles import Group


class CpuSide:
    def __init__(self, signatures: Interner[Signature], warnings: Counter[str], details: bool) -> None:
        self.calls = Table(Calls)
        self.tables = {role: Table(CpuEvents) for role in Role}
        self.threads: Interner[Thread] = Interner()
        self.names: Interner[str] = Interner()
        self.inputs: Interner[OpInputs] = Interner()
        self._signatures = signatures
        self._warnings = warnings
        self._details = details
        self._pending: dict[int, list[AnyEvent]] = defaultdict(list)
        self._thread: Memo[int] = Memo(lambda pair: self.threads[Thread(*map(track_id, pair))])
        self._call_matters: Memo[bool] = Memo(lambda name: roles.call_matters(name) or details and roles.FORK in name)
        self._call_waits: Memo[bool] = Memo(roles.call_waits)
        self._call_is_kept: Memo[bool] = Memo(lambda name: self._call_matters[name] or self._call_waits[name])
        self._role: dict[int, Memo[int]] = {group: Memo(role_of) for group, role_of in roles.ROLE_OF_NAME.items()}

    def add(self, group: int, events: Iterable[AnyEvent], regular: bool) -> None:
        # Most events say nothing about labels. They are dropped before any more is spent on them.
        if group == Group.CALL:
            matters = self._call_is_kept
            events = [e for e in events if matters[e.name]]
        elif group == Group.FRAME and not self._details:
            prefix = roles.MODULE_PREFIX
            events = [e for e in events if prefix in e.name]
        elif group == Group.OP and not self._details:
            role_of, plain = self._role[group], Role.OP
            events = [e for e in events if e.args.sequence >= 0 or role_of[e.name] is not plain]
        self._pending[group] += events
        if len(self._pending[group]) >= BATCH or not regular:
            self._convert(group, regular)

    def flush(self, regular: bool) -> None:
        for group in self._pending:
            self._convert(group, regular)

    def _convert(self, group: int, regular: bool) -> None:
        events, self._pending[group] = self._pending[group], []
        if not events:
            return
        warnings = self._warnings if group in roles.MISSED_IF_LOST else Counter()
        columns, keep = timed([e.ts for e in events], [e.dur for e in events], regular, warnings)
        thread = self._thread
        columns["thread"] = ints([thread[e.pid, e.tid] for e in events])
        columns["name"] = self.names.numbers([e.name for e in events])
        if group == Group.CALL:
            self._add_calls(events, columns, keep)
        else:
            self._add_by_role(group, events, columns, keep)

    def _add_calls(self, events: list[AnyEvent], columns: Columns, keep: Bools) -> None:
        waits = np.array([self._call_waits[e.name] for e in events])
        none = np.full(len(events), -1)
        self.tables[Role.SYNC].extend(
            columns | {"sequence_number": none, "forward_thread": none + 1, "inputs": none}, keep & waits
        )
        keep = keep & np.array([self._call_matters[e.name] for e in events])
        columns["correlation"] = ints([e.args.correlation for e in events])
        columns["kernel"] = ints([self.names[e.args.kernel] if e.args.kernel else -1 for e in events])
        if self._details:
            columns["signature"] = ints(
                self._signatures[Signature("kernel", a.kernel, a.grid, a.block, -1)] if a.kernel else -1
                for a in (e.args for e in events)
            )
        self.calls.extend(columns, keep)

    def _add_by_role(self, group: int, events: list[AnyEvent], columns: Columns, keep: Bools) -> None:
        role_of = self._role[group]
        named = np.frombuffer(bytes([role_of[e.name] for e in events]), np.uint8)
        columns["inputs"] = np.full(len(events), -1)
        columns["sequence_number"] = number = ints([e.args.sequence for e in events])
        columns["forward_thread"] = forward_thread = ints([e.args.forward_thread for e in events])
        is_op = (named == Role.OP) | (named == Role.ADD)
        if group == Group.OLD_OP:  # an autograd Function's name looks like a range's
            is_op |= (named == Role.RANGE) & (number >= 0)
        role = np.where(is_op & (number >= 0), np.where(forward_thread > 0, Role.BACKWARD, Role.FORWARD), named)
        if self._details and is_op.any():
            inputs = self.inputs.numbers(
                OpInputs(*map(bytes, (a.dims, a.types, a.strides, a.concrete, a.kernel_flop, a.kernel_num_gb)))
                for a in (e.args for e in events)
            )
            self.tables[Role.OP].extend(columns | {"inputs": inputs}, keep & is_op & (role != Role.BACKWARD))
        for value in np.flatnonzero(np.bincount(role)).tolist():
            chosen = keep & (role == value)
            if value == Role.FORWARD:
                chosen[_superseded(np.flatnonzero(chosen), columns)] = False
            if value != Role.OP:
                self.tables[Role(value)].extend(columns, chosen)


def _superseded(rows: Ints, columns: Columns) -> Ints:
    """Those forward ops whose successor has the same sequence number, which shows that they made no node."""
    repeats = ~(run_starts(columns["sequence_number"][rows]) | run_starts(columns["thread"][rows]))[1:]
    superseded: Ints = rows[:-1][repeats & (np.diff(columns["start"][rows]) > 0)]
    return superseded
