"""The track events of one block of packets, as columns with a row per event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trace_tools.read.categories import Category
from trace_tools.read.pftrace.packets import PacketBlock
from trace_tools.read.pftrace.schema import TrackEvent
from trace_tools.read.pftrace.state import WriterState, parse
from trace_tools.read.pftrace.wire import FoundFields, Hashes, mix
from trace_tools.read.roles import Group
from trace_tools.read.tables import renumbered
from trace_tools.util.arrays import Bools, Ints, ints


class TrackEvents:
    def __init__(self, block: PacketBlock, all_writers: Sequence[WriterState], writer_of_packet: Ints) -> None:
        """`writer_of_packet` indexes `all_writers`."""
        self._spans = block.fields.spans("track_event")
        packets = self._spans.rows
        self.fields = FoundFields(block.buffer, "TrackEvent", self._spans.start, self._spans.end)
        used, self.writer = renumbered(writer_of_packet[packets])
        #: Those of this block, which `writer` indexes.
        self.writers = [all_writers[number] for number in used]

        self.time = block.fields.numbers("timestamp")[packets]
        self.clock = self._or_default(block.fields.numbers("timestamp_clock_id")[packets], "clock")
        self.track = self._or_default(self.fields.numbers("track_uuid"), "track")
        kind = self.fields.numbers("type")
        phase = self._legacy_phase(kind == 0)
        self.begins: Bools = (kind == TrackEvent.TYPE_SLICE_BEGIN) | (phase == ord("B"))
        self.ends: Bools = (kind == TrackEvent.TYPE_SLICE_END) | (phase == ord("E"))
        self.is_whole_slice: Bools = phase == ord("X")
        # The same bytes may stand for other strings with another writer.
        writer_hash = mix(writer_of_packet[packets].view(np.uint64))
        self._category = mix(self.fields.hashes("category_iids", "categories") + writer_hash)

    def decoded(self, row: int) -> tuple[Any, WriterState]:
        """One event as a protobuf message, with the state of its writer."""
        data = self.fields.buffer.data[self._spans.start[row] : self._spans.end[row]]
        return parse(TrackEvent, data), self.writers[self.writer[row]]

    def of_kept_categories(self) -> Bools:
        """Which events a `Trace` may keep. An end has no category, and is not among them."""
        rows = np.flatnonzero(~self.ends)
        _, first, inverse = np.unique(self._category[rows], return_index=True, return_inverse=True)
        examples = map(self.decoded, rows[first].tolist())
        group = ints(Category(writer.category(event)).group for event, writer in examples)
        kept = np.zeros(len(self.time), bool)
        kept[rows] = group[inverse] != Group.IGNORED
        return kept

    def likeness(self, args: Hashes) -> Hashes:
        """A hash that events share if they have the same category, name, track and hash of their args."""
        return mix(mix(self._category + self.fields.hashes("name_iid", "name")) + args) + self.track.view(np.uint64)

    def _or_default(self, own: Ints, setting: str) -> Ints:
        defaults = np.array([getattr(writer, setting) for writer in self.writers], np.uint64).view(np.int64)
        return np.where(own, own, defaults[self.writer])

    def _legacy_phase(self, has_no_type: Bools) -> Ints:
        """Older writers give a phase of Chrome's JSON in place of a type."""
        legacy = self.fields.spans("legacy_event")
        legacy = legacy.where(has_no_type[legacy.rows])
        phase = np.zeros(len(has_no_type), np.int64)
        phase[legacy.rows] = FoundFields(self.fields.buffer, "LegacyEvent", legacy.start, legacy.end).numbers("phase")
        return phase & 0x7F
