"""Reads a protobuf trace straight into columns, a block of packets at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints
from trace_tools.util.files import TraceFile

from ..builder import TraceBuilder
from ..categories import Category
from ..contract import ReadOptions
from ..kineto.collect import EventSorter
from ..kineto.events import AnyEvent, decode
from ..roles import MISSED_IF_LOST, Group
from ..tables import Columns
from .descriptions import ABSENT, SERIAL_ARGS, ArgScanner
from .events import Translator, as_chunk, untimed_slice
from .packets import PacketBlock, damage_named, packet_blocks
from .schema import TracePacket, TrackEvent
from .slices import SlicePairer
from .state import FileState, WriterState, parse
from .wire import FoundFields, Hashes, Spans, mix

#: A packet with any of these changes what later events mean.
_STATE = ("interned_data", "trace_packet_defaults", "track_descriptor", "chrome_events", "incremental_state_cleared")
_BEGIN, _END = TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END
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
        self._args = ArgScanner(builder.options.details)
        self._pairer = SlicePairer()
        self._sorter = EventSorter(builder)
        self._translator = Translator(self._state, builder.warnings)
        self._decode = functools.partial(decode, details=builder.options.details)
        self._writers: Interner[WriterState] = Interner()
        #: One decoded event for all the slices that are alike, and its number by their hash.
        self._descriptions: list[AnyEvent] = []
        self._description_of: dict[int, int] = {}
        self._has_events = False

    def add(self, block: PacketBlock) -> None:
        writer_of_packet = self._note_state(block)
        if not len((spans := block.fields.spans("track_event")).rows):
            return
        self._has_events = True
        used, writer = _renumbered(writer_of_packet[spans.rows])
        writers = list(map(list(self._writers).__getitem__, used))
        clock = block.fields.numbers("timestamp_clock_id")[spans.rows]
        self._state.check_clock(int(np.where(clock, clock, ints(w.clock for w in writers)[writer]).max()))

        events = FoundFields(block.buffer, "TrackEvent", spans.start, spans.end)
        kind, is_complete = _kinds(events)
        track = events.numbers("track_uuid")
        track = np.where(track, track, np.array([w.track for w in writers], np.uint64).view(np.int64)[writer])
        time = block.fields.numbers("timestamp")[spans.rows]
        category = mix(events.hashes("category_iids", "categories") + ints(used).view(np.uint64)[writer])
        begins, ends = kind == _BEGIN, kind == _END
        kept = _is_kept(block, spans, category, ~ends, writers, writer)
        args, serials, has_fields = self._args.scan(events, kept | ends, writers, writer)
        if args[ends].any():
            raise _ArgsOnEnd

        alike = mix(mix(category + events.hashes("name_iid", "name")) + args) + track.view(np.uint64)
        description = np.full(events.count, _IGNORED)
        rows = np.flatnonzero(kept & begins)
        description[rows] = self._describe(block, spans, rows, alike[rows], track, writers, writer)
        edges = {"track": track, "time": time, "begins": begins.view(np.int8), "description": description} | serials
        rows = np.flatnonzero(begins | ends)
        self._add_slices(self._pairer.add({name: column[rows] for name, column in edges.items()}))

        # An instant with `FIELDS` may stand for a slice that protobuf cannot hold, such as one with a negative time.
        texts: list[bytes] = []
        for row in np.flatnonzero(kept & ~begins & (is_complete | has_fields)).tolist():
            event = parse(TrackEvent, block.buffer.data[spans.start[row] : spans.end[row]])
            self._translator.add_event(event, int(time[row]) % (1 << 64), writers[writer[row]], texts)
        self._sorter.add(as_chunk(texts, self._decode), 0)

    def finish(self) -> None:
        if self._has_events:
            slices, unfinished = self._pairer.finish()
            self._add_slices(slices)
            lost = [self._descriptions[n] for n in unfinished["description"].tolist() if n != _IGNORED]
            self._builder.warnings["unreadable_event"] += sum(event.cat.group in MISSED_IF_LOST for event in lost)
            self._builder.warnings["unreadable_event"] += self._pairer.ends_without_beginning
        else:
            self._state.check_has_tracks()
        self._sorter.add(as_chunk(self._state.tracks.metadata(), self._decode), 0)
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

    def _describe(
        self,
        block: PacketBlock,
        spans: Spans,
        rows: Ints,
        alike: Hashes,
        track: Ints,
        writers: Sequence[WriterState],
        writer: Ints,
    ) -> Ints:
        """The number of the description of each of `rows`. Decodes the first slice with each new hash."""
        distinct, first, inverse = np.unique(alike, return_index=True, return_inverse=True)
        known, hashes, texts = self._description_of, distinct.tolist(), []
        for index in np.argsort(first).tolist():
            if hashes[index] not in known:
                known[hashes[index]], row = len(known), rows[first[index]]
                event = parse(TrackEvent, block.buffer.data[spans.start[row] : spans.end[row]])
                place = self._state.tracks[int(track[row]) % (1 << 64)].place
                texts.append(untimed_slice(event, writers[writer[row]], place))
        self._descriptions += as_chunk(texts, self._decode).events.events
        return ints(map(known.__getitem__, hashes))[inverse]

    def _add_slices(self, slices: Columns) -> None:
        kept = np.flatnonzero(slices["description"] != _IGNORED)
        used, which = _renumbered(slices["description"][kept])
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


def _kinds(events: FoundFields) -> tuple[Ints, Bools]:
    """Each event's type, and whether it is a whole slice. Older writers give a phase of Chrome's in place of a type."""
    kind, phase = events.numbers("type"), np.zeros(events.count, np.int64)
    legacy = events.spans("legacy_event")
    legacy = legacy.where(kind[legacy.rows] == 0)
    phase[legacy.rows] = FoundFields(events.buffer, "LegacyEvent", legacy.start, legacy.end).numbers("phase") & 0x7F
    kind[phase == ord("B")], kind[phase == ord("E")] = _BEGIN, _END
    return kind, phase == ord("X")


def _is_kept(
    block: PacketBlock, spans: Spans, category: Hashes, asked: Bools, writers: Sequence[WriterState], writer: Ints
) -> Bools:
    """For the events `asked` about: whether a `Trace` keeps those of their category."""
    rows = np.flatnonzero(asked)
    _, first, inverse = np.unique(category[rows], return_index=True, return_inverse=True)
    examples = [(parse(TrackEvent, block.buffer.data[spans.start[row] : spans.end[row]]), row) for row in rows[first]]
    groups_ = ints(Category(writers[writer[row]].category(event)).group for event, row in examples)
    kept = np.zeros(len(asked), bool)
    kept[rows] = groups_[inverse] != Group.IGNORED
    return kept


def _renumbered(numbers: Ints) -> tuple[list[int], Ints]:
    """The distinct numbers in order, and the index of each number among them."""
    lowest = numbers.min() if len(numbers) else 0
    present = np.bincount(numbers - lowest) > 0
    return (np.flatnonzero(present) + lowest).tolist(), (np.cumsum(present) - 1)[numbers - lowest]
