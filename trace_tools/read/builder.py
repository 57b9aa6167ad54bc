"""Collects decoded events into columns, a chunk at a time."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from ..arrays import Bools, Column, Interner, Ints, ints, run_starts
from ..trace import Annotation, Calls, CpuEvents, GpuEvents, Lane, Role, Signature, Thread, TrackId
from . import roles
from .events import NO_TIME, AnyEvent, Decoded, nanoseconds
from .pairs import Pairs

Columns = dict[str, Ints]
V = TypeVar("V")

_GPU, _CALL, _OP, _OLD_OP, _RANGE, _FRAME, _WINDOW = range(1, 8)
_GROUP_OF_CATEGORY = {
    **dict.fromkeys(roles.GPU_KINDS, _GPU),
    **dict.fromkeys(roles.CALL_CATEGORIES, _CALL),
    **dict(zip(roles.OP_CATEGORIES, (_OP, _OLD_OP), strict=True)),
    **dict.fromkeys(roles.RANGE_CATEGORIES, _RANGE),
    **dict.fromkeys(roles.FRAME_CATEGORIES, _FRAME),
    **dict.fromkeys(roles.WINDOW_CATEGORIES, _WINDOW),
}
#: Events are held back until there are this many of a kind: numpy's cost per call is that of dozens of events.
_BATCH = 2048


class _Memo(dict[Any, V]):
    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute = compute

    def __missing__(self, key: Any) -> V:
        value = self[key] = self._compute(key)
        return value


class _Table:
    def __init__(self, shape: type[GpuEvents | Calls | CpuEvents]) -> None:
        widths: dict[str, Any] = {"start": np.int64, "duration": np.int32}
        self._columns = {field.name: Column(widths.get(field.name, np.int16)) for field in dataclasses.fields(shape)}

    def extend(self, values: Columns, keep: Bools) -> None:
        everything = keep.all()
        for name, column in values.items():
            self._columns[name].extend(column if everything else column[keep])

    def finish(self) -> Columns:
        return {name: column.finish() for name, column in self._columns.items()}


def track_id(value: TrackId) -> TrackId:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value) else value


class Builder:
    def __init__(self, warnings: Counter[str], *, positions: bool, details: bool) -> None:
        self._warnings = warnings
        self._keep_positions = positions
        self._details = details
        self._pairs = Pairs()
        self._regular = True
        self._pending: dict[int, list[AnyEvent]] = defaultdict(list)
        self._pending_positions: list[int] = []

        self.count = 0
        self.pair_ends: dict[int, int] = {}
        self.gpu = _Table(GpuEvents)
        self.calls = _Table(Calls)
        self.cpu = {role: _Table(CpuEvents) for role in Role}
        self.signatures: Interner[Signature] = Interner()
        self.lanes: Interner[Lane] = Interner()
        self.annotations: Interner[Annotation] = Interner({Annotation("", "", ""): 0})
        self.threads: Interner[Thread] = Interner()
        self.names: Interner[str] = Interner()
        self.inputs: Interner[tuple[bytes, bytes]] = Interner()

        self._group: _Memo[int] = _Memo(lambda category: _GROUP_OF_CATEGORY.get(category, 0))
        self._thread: _Memo[int] = _Memo(lambda pair: self.threads[Thread(*map(track_id, pair))])
        self._description: _Memo[int] = _Memo(self._describe)
        self._call_matters: _Memo[bool] = _Memo(roles.call_matters)
        self._role: dict[int, _Memo[int]] = {
            _OP: _Memo(roles.role_of_op),
            _OLD_OP: _Memo(roles.role_of_old_op),
            _RANGE: _Memo(roles.role_of_range),
            _FRAME: _Memo(lambda name: Role.MODULE if name.startswith(roles.MODULE_PREFIX) else Role.FRAME),
            _WINDOW: _Memo(lambda name: Role.WINDOW),
        }

    def add(self, chunk: Decoded) -> None:
        events = chunk.events
        if chunk.regular != self._regular:
            self.flush()
            self._regular = chunk.regular
        begins = {} if chunk.regular else self._pairs.join(events, self.count)
        group_of = self._group
        group = np.frombuffer(bytes([group_of[e.cat] if e.ph == "X" else 0 for e in events]), np.uint8)
        for code in (np.flatnonzero(np.bincount(group)[1:]) + 1).tolist():
            self._hold(code, compress(events, (group == code).tobytes()))
        if self._keep_positions:
            ends = (np.flatnonzero(group == _GPU) + self.count).tolist()
            self._pending_positions += [begins.get(end, end) for end in ends] if begins else ends
            self.pair_ends.update({begins[end]: end for end in ends if end in begins} if begins else {})
        self.count += len(events)
        for code, held in self._pending.items():
            if len(held) >= _BATCH or not chunk.regular:
                self._convert(code)

    def flush(self) -> None:
        for code in self._pending:
            self._convert(code)

    def finish(self) -> None:
        self.flush()
        kept = (_GPU, _CALL, _RANGE)
        self._warnings["unreadable_event"] += sum(self._group[event.cat] in kept for event in self._pairs.unfinished())

    def _hold(self, code: int, events: Iterable[AnyEvent]) -> None:
        """Drops the many events that say nothing about labels, before any more is spent on them."""
        if code == _CALL:
            matters = self._call_matters
            events = [e for e in events if matters[e.name]]
        elif code == _FRAME and not self._details:
            prefix = roles.MODULE_PREFIX
            events = [e for e in events if prefix in e.name]
        elif code == _OP and not self._details:
            role_of, plain = self._role[code], Role.OP
            events = [e for e in events if e.args.sequence >= 0 or role_of[e.name] is not plain]
        self._pending[code] += events

    def _convert(self, code: int) -> None:
        events, self._pending[code] = self._pending[code], []
        if not events:
            return
        times = {
            "start": nanoseconds([e.ts for e in events], self._regular),
            "duration": nanoseconds([e.dur for e in events], self._regular),
        }
        readable = (times["start"] != NO_TIME) & (times["duration"] != NO_TIME)
        keep = readable & (times["duration"] >= 0)
        if code in (_GPU, _CALL, _RANGE):
            self._warnings["unreadable_event"] += int((~readable).sum())
            self._warnings["impossible_event"] += int((readable & ~keep).sum())
        if code == _GPU:
            self.gpu.extend(times | self._gpu_columns(events), keep)
            return
        columns = times | {
            "thread": ints([self._thread[e.pid, e.tid] for e in events]),
            "name": self.names.numbers([e.name for e in events]),
        }
        if code == _CALL:
            self.calls.extend(columns | self._call_columns(events), keep)
        else:
            self._add_cpu(code, events, columns, keep)

    def _gpu_columns(self, events: list[AnyEvent]) -> Columns:
        args = [e.args for e in events]
        description = self._description
        described = ints(
            [
                description[e.cat, e.name, a.grid, a.block, a.bytes, a.device, a.stream, e.pid, e.tid]
                for e, a in zip(events, args, strict=True)
            ]
        )
        node = ints([a.node_id for a in args])
        graph = ints([a.graph_id for a in args])
        graph = np.where(graph > 0, graph, np.maximum(node, 0) >> 32)
        annotation = np.zeros(len(events), np.int64)
        if any([a.annotation or a.name for a in args]):  # noqa: C419 (a list is faster)
            annotation = self.annotations.numbers(Annotation(a.annotation, a.name, a.autograd_phase) for a in args)
        columns = {
            "correlation": ints([a.correlation for a in args]),
            "signature": described >> 32,
            "lane": described & 0xFFFFFFFF,
            "graph_id": graph,
            "node_id": np.where((graph > 0) & (node >= 0), node & 0xFFFFFFFF, -1),
            "annotation": annotation,
        }
        if self._keep_positions:
            columns["position"], self._pending_positions = ints(self._pending_positions), []
        return columns

    def _describe(self, key: tuple[Any, ...]) -> int:
        """The numbers of a GPU event's signature and lane, in one integer so that one look-up finds both."""
        category, name, grid, block, size, device, stream, pid, tid = key
        signature = Signature(roles.GPU_KINDS[category], name, grid, block, size)
        place = (pid if device is None else device, tid if stream is None else stream, pid, tid)
        return self.signatures[signature] << 32 | self.lanes[Lane(*map(track_id, place))]

    def _call_columns(self, events: list[AnyEvent]) -> Columns:
        columns = {"correlation": ints([e.args.correlation for e in events])}
        if self._details:
            columns["signature"] = ints(
                self.signatures[Signature("kernel", a.kernel, a.grid, a.block, -1)] if a.kernel else -1
                for a in (e.args for e in events)
            )
        return columns

    def _add_cpu(self, code: int, events: list[AnyEvent], columns: Columns, keep: Bools) -> None:
        role_of = self._role[code]
        named = np.frombuffer(bytes([role_of[e.name] for e in events]), np.uint8)
        columns["number"] = number = ints([e.args.sequence for e in events])
        columns["forward_thread"] = forward_thread = ints([e.args.forward_thread for e in events])
        is_op = (named == Role.OP) | (named == Role.ADD)
        if code == _OLD_OP:  # an autograd Function's name looks like a range's
            is_op |= (named == Role.RANGE) & (number >= 0)
        role = np.where(is_op & (number >= 0), np.where(forward_thread > 0, Role.BACKWARD, Role.FORWARD), named)
        if self._details and is_op.any():
            inputs = self.inputs.numbers((bytes(e.args.dims), bytes(e.args.types)) for e in events)
            self.cpu[Role.OP].extend(columns | {"number": inputs}, keep & is_op & (role != Role.BACKWARD))
        for value in np.flatnonzero(np.bincount(role)):
            chosen = keep & (role == value)
            if value == Role.FORWARD:
                chosen[_superseded(np.flatnonzero(chosen), columns)] = False
            if value != Role.OP:
                self.cpu[Role(int(value))].extend(columns, chosen)


def _superseded(rows: Ints, columns: Columns) -> Ints:
    """Those forward ops whose successor has the same sequence number, which shows that they made no node."""
    repeats = ~(run_starts(columns["number"][rows]) | run_starts(columns["thread"][rows]))[1:]
    superseded: Ints = rows[:-1][repeats & (np.diff(columns["start"][rows]) > 0)]
    return superseded
