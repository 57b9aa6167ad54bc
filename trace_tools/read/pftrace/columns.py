"""Reads a protobuf trace straight into columns, a block of packets at a time."""

from __future__ import annotations

import numpy as np

from trace_tools.model.trace import Trace
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.contract import ReadOptions
from trace_tools.read.kineto.collect import EventSorter
from trace_tools.read.kineto.events import KinetoEvent, decode
from trace_tools.read.pftrace.events import Translator, as_chunk, untimed_slice
from trace_tools.read.pftrace.schema import TracePacket
from trace_tools.read.pftrace.state import FileState, WriterState, parse
from trace_tools.read.pftrace.track_events import ABSENT, SERIAL_ARGS, ArgScanner, TrackEvents
from trace_tools.read.pftrace.wire import Hashes, PacketBlock, damage_named, packet_blocks
from trace_tools.read.roles import MISSED_IF_LOST, Group
from trace_tools.read.tables import Columns, renumbered
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, run_starts
from trace_tools.util.files import TraceFile

#: A packet with any of these changes what later events mean.
_STATE = ("interned_data", "trace_packet_defaults", "track_descriptor", "chrome_events", "incremental_state_cleared")
#: The description of a slice that a `Trace` does not keep.
_IGNORED = -1


class _ArgsOnEnd(Exception):
    """A slice's end has args that matter, which only the slower way merges with those of its beginning."""


def read_columns(file: TraceFile, options: ReadOptions) -> list[Trace] | None:
    """None if the file must be read event by event."""
    builder = TraceBuilder(file.name, options)
    reader = _ColumnReader(builder)
    try:
        with damage_named(file.name):
            for block in packet_blocks(file, builder.warnings):
                reader.add(block)
    except _ArgsOnEnd:
        return None
    reader.finish()
    return None if builder.needs_positions() else builder.finish()


class _ColumnReader:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._state = FileState(builder.origin)
        self._args = ArgScanner()
        self._pairer = SlicePairer()
        self._sorter = EventSorter(builder)
        self._translator = Translator(self._state, builder.warnings)
        self._writers: Interner[WriterState] = Interner()
        #: One decoded event for all the slices that are alike, and its number by their hash.
        self._descriptions: list[KinetoEvent] = []
        self._description_of: dict[int, int] = {}
        self._has_events = False

    def add(self, block: PacketBlock) -> None:
        writer_of_packet = self._note_state(block)
        if not block.fields.has("track_event").any():
            return
        self._has_events = True
        events = TrackEvents(block, list(self._writers), writer_of_packet)
        self._state.check_clock(int(events.clock.max()))
        kept = events.of_kept_categories()
        args, serials, has_fields = self._args.scan(events, kept | events.ends)
        if args[events.ends].any():
            raise _ArgsOnEnd

        description = self._describe(events, np.flatnonzero(kept & events.begins), events.likeness(args))
        edges = {"track": events.track, "time": events.time, "begins": events.begins.view(np.int8)}
        edges |= {"description": description, **serials}
        rows = np.flatnonzero(events.begins | events.ends)
        self._add_slices(self._pairer.add({name: column[rows] for name, column in edges.items()}))
        # An instant with `FIELDS` may stand for a slice that protobuf cannot hold, such as one with a negative time.
        self._add_one_by_one(events, np.flatnonzero(kept & ~events.begins & (events.is_whole_slice | has_fields)))

    def finish(self) -> None:
        if self._has_events:
            slices, unfinished = self._pairer.finish()
            self._add_slices(slices)
            lost = [self._descriptions[n] for n in unfinished["description"].tolist() if n != _IGNORED]
            self._builder.warnings["unreadable_event"] += sum(event.cat.group in MISSED_IF_LOST for event in lost)
            self._builder.warnings["unreadable_event"] += self._pairer.ends_without_beginning
        else:
            self._state.check_has_tracks()
        self._sorter.add(as_chunk(self._state.tracks.metadata(), decode), 0)
        self._sorter.flush()

    def _note_state(self, block: PacketBlock) -> Ints:
        """Takes in the packets that are more than an event. Returns the number of each packet's writer state."""
        fields, state = block.fields, self._state
        sequence = fields.numbers("trusted_packet_sequence_id") & 0xFFFFFFFF
        starts_afresh = fields.numbers("sequence_flags") & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED > 0
        changes = starts_afresh | fields.has(*_STATE)
        by_sequence = dict(groups(sequence))
        writer = np.full(fields.count, -1)
        for number, rows in by_sequence.items():
            writer[rows[0]] = self._writers[state.writers[number]]
        for row in np.flatnonzero(changes).tolist():
            writer[row] = self._writers[state.note(parse(TracePacket, block.packet(row)))]
        for rows in by_sequence.values():  # a writer's later states have higher numbers
            writer[rows] = np.maximum.accumulate(writer[rows])
        for key in state.take_keys():
            self._builder.add_key(*key)
        return writer

    def _describe(self, events: TrackEvents, rows: Ints, likeness: Hashes) -> Ints:
        """The number of each event's description, for those in `rows`. Decodes the first slice with each new hash."""
        distinct, first, inverse = np.unique(likeness[rows], return_index=True, return_inverse=True)
        known, hashes, texts = self._description_of, distinct.tolist(), []
        for index in np.argsort(first).tolist():
            if hashes[index] not in known:
                known[hashes[index]], row = len(known), rows[first[index]]
                place = self._state.tracks[int(events.track[row]) % (1 << 64)].place
                texts.append(untimed_slice(*events.decoded(row), place))
        self._descriptions += as_chunk(texts, decode).events.events
        description = np.full(len(likeness), _IGNORED)
        description[rows] = ints(map(known.__getitem__, hashes))[inverse]
        return description

    def _add_one_by_one(self, events: TrackEvents, rows: Ints) -> None:
        texts: list[bytes] = []
        for row in rows.tolist():
            event, writer = events.decoded(row)
            self._translator.add_event(event, int(events.time[row]) % (1 << 64), writer, texts)
        self._sorter.add(as_chunk(texts, decode), 0)

    def _add_slices(self, slices: Columns) -> None:
        """Each slice gets the columns of its description, but its own times and serial numbers."""
        kept = np.flatnonzero(slices["description"] != _IGNORED)
        used, which = renumbered(slices["description"][kept])
        events = [self._descriptions[number] for number in used]
        group_of_event = ints(event.cat.group for event in events)
        for group, members in groups(group_of_event):
            if group not in (Group.IGNORED, Group.METADATA):
                own = group_of_event[which] == group
                rows, index = kept[own], np.searchsorted(members, np.arange(len(events)))[which[own]]
                described = self._sorter.columns(group, [events[member] for member in members.tolist()])
                batch = {name: column[index] for name, column in described.items()}
                for name in batch.keys() & SERIAL_ARGS.values():
                    serial = slices[name][rows]
                    batch[name] = np.where(serial == ABSENT, batch[name], serial)
                self._builder.add(group, batch | {"start": slices["time"][rows], "duration": slices["duration"][rows]})


class SlicePairer:
    def __init__(self) -> None:
        #: The edges that the next block may complete.
        self._held: Columns = {}
        self.ends_without_beginning = 0

    def add(self, edges: Columns, *, last: bool = False) -> Columns:
        """The slices that are now whole, in the order in which they began: their first edge with its `duration`.

        An edge has a `track`, a `time`, `begins` (1 or 0) and any other columns, and they are in the file's order.
        """
        if self._held and len(self._held["time"]):
            edges = {name: np.concatenate((self._held[name], column)) for name, column in edges.items()}
        begins, time = edges["begins"] > 0, edges["time"]
        end_of = _match(edges["track"], begins)
        held = begins & (end_of < 0)
        self.ends_without_beginning += int(np.count_nonzero(~begins) - np.count_nonzero(end_of >= 0))
        if held.any() and not last:
            # Of two slices with equal times the first is the outer one, so none may overtake one that began with it.
            held |= begins & np.isin(time, time[held])
            held[end_of[held & (end_of >= 0)]] = True
        self._held = {name: column[held] for name, column in edges.items()}
        whole = np.flatnonzero(begins & ~held)
        return {name: column[whole] for name, column in edges.items()} | {"duration": time[end_of[whole]] - time[whole]}

    def finish(self) -> tuple[Columns, Columns]:
        """The last whole slices, and the beginnings that never ended."""
        return self.add({name: column[:0] for name, column in self._held.items()}, last=True), self._held


def _match(track: Ints, begins: Bools) -> Ints:
    """For each beginning, the row of its end, or -1."""
    end_of = np.full(len(track), -1)
    # Most writers put an end right after its beginning.
    adjacent = np.flatnonzero(begins[:-1] & ~begins[1:] & (track[:-1] == track[1:]))
    end_of[adjacent] = adjacent + 1
    rows = np.delete(np.arange(len(track)), np.append(adjacent, adjacent + 1))
    # Count +1 for a beginning and -1 for an end. In "( ( ) )" that gives the depths 1 2 1 0, and with each end's
    # depth raised by one, 1 2 2 1. Among the edges of one track and depth, an end then follows its own beginning.
    rows = rows[np.argsort(track[rows], kind="stable")]
    depth = np.cumsum(np.where(begins[rows], 1, -1)) + ~begins[rows]
    order = np.lexsort((depth, track[rows]))
    rows, depth = rows[order], depth[order]
    together = ~(run_starts(track[rows]) | run_starts(depth))[1:]
    paired = np.flatnonzero(together & begins[rows[:-1]] & ~begins[rows[1:]])
    end_of[rows[paired]] = rows[paired + 1]
    return end_of
