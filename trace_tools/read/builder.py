"""Makes traces from columns of events, whatever format those came from."""

from __future__ import annotations

from collections import Counter

import numpy as np

from trace_tools.model import labelmap
from trace_tools.model.trace import (
    Annotation,
    Calls,
    Collective,
    CpuEvents,
    GpuEvents,
    Lane,
    NodeOrigin,
    OpInputs,
    Role,
    Signature,
    Thread,
    Trace,
    TrackId,
)
from trace_tools.read import header, roles, tidy
from trace_tools.read.contract import ReadOptions
from trace_tools.read.processes import Process, ProcessHints, find_processes, records_of
from trace_tools.read.roles import Group
from trace_tools.read.tables import NO_TIME, Columns, GrowingTable, NameTable, Records, keep_rows
from trace_tools.util.arrays import Bools, Interner, Ints, narrow, run_starts, take

#: The events of these roles, which may be millions, have nothing to put in the columns that describe an op.
_NEVER_OPS = (Role.FRAME, Role.SYNC, Role.OTHER_CALL, Role.OS_CALL)
_NO_OP = {"sequence_number": -1, "forward_thread": 0, "inputs": -1}


class TraceBuilder:
    """A reader numbers what repeats in the tables here, adds events a batch at a time, and calls `finish`.

    A batch is a dict of equally long integer columns, named as the fields of `GpuEvents`, `Calls` and `CpuEvents`.
    """

    def __init__(self, origin: str, options: ReadOptions, *, clock_begins_at_zero: bool = False) -> None:
        """Unless the clock is known to begin at 0, that time may mark a record that could not be timed."""
        self._clock_begins_at_zero = clock_begins_at_zero
        self.origin = origin
        self.options = options
        self.warnings: Counter[str] = Counter()
        self.signatures: Interner[Signature] = Interner()
        self.lanes: Interner[Lane] = Interner()
        self.annotations: Interner[Annotation] = Interner({Annotation("", "", ""): 0})
        self.threads: Interner[Thread] = Interner()
        self.names = NameTable()
        self.op_inputs: Interner[OpInputs] = Interner()
        self.collectives: Interner[Collective] = Interner()
        self.header: dict[str, bytes] = {}
        #: Packed label maps, each with the process that it is for, or "" for all.
        self.maps: list[tuple[str, str]] = []
        self.hints = ProcessHints()
        #: By `pid`.
        self.node_origins: dict[TrackId, dict[tuple[int, int], NodeOrigin]] = {}
        self.pair_ends: dict[int, int] = {}
        self.part_starts: tuple[int, ...] = ()
        self._gpu, self._calls = GrowingTable(GpuEvents), GrowingTable(Calls)
        self._cpu = {role: GrowingTable(CpuEvents, **_NO_OP if role in _NEVER_OPS else {}) for role in Role}
        self._launching_threads: set[int] = set()

    def add_key(self, name: str, value: bytes) -> None:
        """A top-level key, with its value as JSON. A file may repeat one that holds a label map."""
        self.header[name] = value
        if packed := header.packed_map(name, value):
            self.maps.append(packed)

    def add(self, group: int, batch: Columns) -> None:
        """Events of any `roles.Group`."""
        if group == Group.GPU:
            self.add_gpu(batch)
        elif group == Group.CALL:
            self.add_calls(batch)
        else:
            self.add_cpu(group, batch)

    def add_gpu(self, batch: Columns) -> None:
        """Needs `start`, `duration`, `correlation`, `signature` and `lane`. `node_id` may be all 64 bits."""
        batch = _with_defaults(batch, graph_id=0, node_id=-1, annotation=0, collective=-1)
        graph, node = batch["graph_id"], batch["node_id"]
        graph = np.where(graph > 0, graph, np.maximum(node, 0) >> 32)
        batch |= {"graph_id": graph, "node_id": np.where((graph > 0) & (node >= 0), node & 0xFFFFFFFF, -1)}
        self._gpu.extend(batch, self._has_times(batch, Group.GPU))

    def add_calls(self, batch: Columns, *, every_call: bool = False) -> None:
        """Needs `start`, `duration`, `thread`, `name` and `correlation`.

        Calls that cannot launch anything go to `Role.OTHER_CALL`, unless `every_call` keeps them among `Trace.calls`.
        """
        keep, name = self._has_times(batch, Group.CALL), batch["name"]
        plain = {column: batch[column] for column in ("start", "duration", "thread", "name")}
        if (waits := keep & (self.names.ask(roles.call_waits, name) > 0)).any():
            self._cpu[Role.SYNC].extend(plain, waits)
        if not every_call:
            matters = self.names.ask(roles.call_matters, name) > 0
            self._cpu[Role.OTHER_CALL].extend(plain, keep & ~waits & ~matters)
            keep &= matters
        self._calls.extend(_with_defaults(batch, kernel=-1, signature=-1), keep)
        self._launching_threads.update(np.flatnonzero(np.bincount(batch["thread"][keep])).tolist())

    def add_cpu(self, group: int, batch: Columns) -> None:
        """Needs `start`, `duration`, `thread` and `name`. The group, name and autograd numbers decide each role."""
        keep = self._has_times(batch, group)
        batch = _with_defaults(batch, sequence_number=-1, forward_thread=0)
        named, numbered = self.names.ask(roles.ROLE_OF_NAME[group], batch["name"]), batch["sequence_number"] >= 0
        is_op = (named == Role.OP) | (named == Role.ADD)
        if group == Group.OLD_OP:  # an autograd Function's name looks like a range's
            is_op |= (named == Role.RANGE) & numbered
        role = np.where(is_op & numbered, np.where(batch["forward_thread"] > 0, Role.BACKWARD, Role.FORWARD), named)
        if is_op.any():
            ops = _with_defaults(batch, inputs=self.op_inputs[OpInputs()])
            self._cpu[Role.OP].extend(ops, keep & is_op & (role != Role.BACKWARD))
        batch["inputs"] = np.where(role == Role.RANGE, batch.get("inputs", -1), -1)
        for value in np.flatnonzero(np.bincount(role)).tolist():
            chosen = keep & (role == value)
            if value == Role.FORWARD:
                chosen[_made_no_node(np.flatnonzero(chosen), batch)] = False
            if value != Role.OP:
                self._cpu[Role(value)].extend(batch, chosen)

    def _has_times(self, batch: Columns, group: int) -> Bools:
        readable = (batch["start"] != NO_TIME) & (batch["duration"] != NO_TIME)
        keep: Bools = readable & (batch["duration"] >= 0)
        if group in roles.MISSED_IF_LOST:
            self.warnings["unreadable_event"] += int(np.count_nonzero(~readable))
            self.warnings["impossible_event"] += int(np.count_nonzero(readable & ~keep))
        return keep

    def needs_positions(self) -> bool:
        """Whether this is a merged file whose processes only the places of its events may tell apart."""
        threads = list(self.threads)
        pids = {threads[number].pid for number in self._launching_threads}
        return len(pids) > 1 and not self.options.positions and not all(map(self.hints.tag, pids))

    def absorb(self, later: TraceBuilder, first_position: int) -> None:
        """Appends what was read from the next part of the same file, and empties that."""
        tables = {"signature": "signatures", "lane": "lanes", "annotation": "annotations", "thread": "threads"}
        tables |= {"name": "names", "kernel": "names", "inputs": "op_inputs", "collective": "collectives"}
        numbers = {column: narrow(getattr(self, t).numbers(getattr(later, t))) for column, t in tables.items()}
        pairs = [(self._gpu, later._gpu), (self._calls, later._calls), *((self._cpu[r], later._cpu[r]) for r in Role)]
        for ours, theirs in pairs:
            columns = theirs.finish()
            while columns:
                name, column = columns.popitem()
                if name == "position":
                    column = column + np.int64(first_position)
                ours.extend({name: take(numbers[name], column) if name in numbers else column})
        self._launching_threads.update(numbers["thread"][list(later._launching_threads)].tolist())
        self.hints.absorb(later.hints, first_position)
        self.part_starts += (first_position,)
        self.header |= later.header
        self.maps += later.maps
        self.warnings += later.warnings

    def finish(self) -> list[Trace]:
        """A trace for each process, without impossible records, and with its GPU events in their order."""
        records = Records(self._gpu.finish(), self._calls.finish(), {r: t.finish() for r, t in self._cpu.items()})
        # `add_cpu` left most of these out, but it cannot see from one batch into the next.
        forward = records.cpu[Role.FORWARD]
        rows = np.arange(len(forward["start"]))
        keep_rows(forward, np.delete(rows, _made_no_node(rows, forward)))
        # Signatures are numbered in sorted order, so that no result depends on the order of the file.
        signatures = sorted(self.signatures)
        renumbered = narrow(np.argsort(self.signatures.numbers(signatures)))
        for table in (records.gpu, records.calls):
            table["signature"] = take(renumbered, table["signature"])
        self.signatures = Interner({signature: number for number, signature in enumerate(signatures)})
        processes = find_processes(records, list(self.threads), list(self.lanes), self.hints)
        traces = [self._trace(records, process, len(processes) > 1) for process in processes]
        traces[0].warnings.update(+self.warnings)  # what the file as a whole lost counts once
        for trace in traces:
            # An annotated copy may still hold the faulty records, which must not count twice.
            losses = header.original(self.header, trace.process).losses
            trace.warnings.update(Counter({code: losses.get(code, 0) for code in header.LOSSES}) - trace.warnings)
        return traces

    def _trace(self, records: Records, process: Process, merged: bool) -> Trace:
        lanes = list(self.lanes)
        if merged:
            records, lanes = records_of(process, records, lanes)
        warnings = tidy.tidy(records, lanes, self._clock_begins_at_zero)
        is_whole_graph = np.array([signature.kind == "other" for signature in self.signatures], bool)
        warnings += Counter(whole_graph=int(np.count_nonzero(is_whole_graph[records.gpu["signature"]])))
        packed_maps = dict.fromkeys(packed for owner, packed in self.maps if owner in ("", process.pid) or not merged)
        graphs = tuple(graph for packed in packed_maps for graph in labelmap.unpack(packed, self.origin))
        stated_rank = None if merged else header.rank(self.header)
        return Trace(
            origin=self.origin,
            gpu=GpuEvents(**records.gpu),
            calls=Calls(**records.calls),
            cpu={role: CpuEvents(**columns) for role, columns in records.cpu.items()},
            signatures=tuple(self.signatures),
            lanes=tuple(lanes),
            annotations=tuple(self.annotations),
            threads=tuple(self.threads),
            names=tuple(self.names),
            op_inputs=tuple(self.op_inputs),
            collectives=tuple(self.collectives),
            rank=process.rank if stated_rank is None else stated_rank,
            process=process.pid,
            merged=merged,
            devices=header.devices(self.header),
            note=header.note(self.header),
            annotated=header.annotated_copy(self.header, process.pid, graphs),
            header=self.header,
            graphs=graphs,
            pair_ends=self.pair_ends,
            warnings=warnings,
            part_starts=self.part_starts,
            node_origins=next((nodes for pid, nodes in self.node_origins.items() if str(pid) == process.pid), {}),
        )


def _with_defaults(batch: Columns, **defaults: int) -> Columns:
    count = len(batch["start"])
    return {name: np.full(count, value) for name, value in defaults.items() if name not in batch} | batch


def _made_no_node(rows: Ints, batch: Columns) -> Ints:
    """Those of `rows` that made no autograd node.

    Autograd counts its sequence number up whenever it makes a node. So an op made none if the next one on its thread
    has the same number.
    """
    repeats = ~(run_starts(batch["sequence_number"][rows]) | run_starts(batch["thread"][rows]))[1:]
    superseded: Ints = rows[:-1][repeats & (np.diff(batch["start"][rows]) > 0)]
    return superseded
