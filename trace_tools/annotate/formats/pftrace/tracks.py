"""The track descriptors of a protobuf trace, from the `pid`, `tid` and metadata events of a JSON one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from trace_tools.annotate.formats.pftrace.fields import HashNumbering
from trace_tools.annotate.rewrite.events import WholeEvent, id_of, members, to_json
from trace_tools.read.pftrace.fields import Origin
from trace_tools.read.pftrace.schema import TrackDescriptor
from trace_tools.util.arrays import Interner
from trace_tools.util.memo import Memo

#: The arg that holds each kind of metadata, and its type.
_METADATA: dict[str | None, tuple[str, type]] = {
    "process_name": ("name", str),
    "process_labels": ("labels", str),
    "process_sort_index": ("sort_index", int),
    "thread_name": ("name", str),
    "thread_sort_index": ("sort_index", int),
}
_GPU = re.compile(r"GPU \d")
_INT32 = range(-(1 << 31), 1 << 31)


class ProtoTracks:
    def __init__(self) -> None:
        #: A track is its origin and a lane, in which the slices go that do not nest on lane 0.
        self._numbers: Interner[tuple[Origin, int]] = Interner()
        self._table: list[tuple[Origin, int]] = []
        self._facts: dict[Origin, dict[str, Any]] = {}
        # One bit short of what a uuid has room for, as a number that is taken is counted up.
        self._uuids = HashNumbering(27)
        self.uuid: list[int] = []
        #: By `pid` and `tid`. A counter's `tid` is its `Origin`.
        self.numbers = Memo(self._number)

    def lane(self, number: int, lane: int) -> int:
        """The uuid of another lane of a track."""
        return self.uuid[self._add(self._table[number][0], lane)]

    def note(self, event: WholeEvent) -> bool:
        """Takes in a metadata event. Returns whether it was one that a descriptor can hold."""
        if event.name not in _METADATA:
            return False
        key, type_ = _METADATA[event.name]
        try:
            value: object = msgspec.json.decode(members(event.args)[key], type=type_, strict=False)
        except (KeyError, ValueError):
            return False
        tid = None if str(event.name).startswith("process") else id_of(event.tid)
        origin = Origin(id_of(event.pid), tid)
        self._facts.setdefault(origin, {})[key] = value
        self._add(origin, 0)
        return True

    def table(self) -> list[tuple[Origin, int, dict[str, Any]]]:
        return [
            (origin, uuid, self._facts.get(origin, {}))
            for (origin, _), uuid in zip(self._table, self.uuid, strict=True)
        ]

    def adopt(self, table: list[tuple[Origin, int, dict[str, Any]]]) -> list[int] | None:
        """Takes in the tracks of another instance. Returns their numbers here, unless a uuid is another here."""
        numbers = [self._add(origin, 0) for origin, _, _ in table]
        for origin, _, facts in table:
            self._facts.setdefault(origin, {}).update(facts)
        return numbers if [self.uuid[number] for number in numbers] == [uuid for _, uuid, _ in table] else None

    def descriptors(self) -> Iterator[Any]:
        for number in sorted(range(len(self._table)), key=lambda n: (self._table[n][0].tid is not None, self.uuid[n])):
            origin = self._table[number][0]
            facts = self._facts.get(origin, {})
            descriptor = TrackDescriptor(uuid=self.uuid[number], description=to_json(origin).decode())
            own = origin.pid if origin.tid is None else origin.tid
            rank = facts.get("sort_index", own)
            descriptor.sibling_order_rank = rank if isinstance(rank, int) and rank in _INT32 else _INT32[-1]
            if origin.tid is None:
                _describe_process(descriptor, origin, facts)
            else:
                descriptor.parent_uuid = self.uuid[self._numbers[Origin(origin.pid), 0]]
                descriptor.name = facts.get("name") or (
                    f"thread {own}" if isinstance(own, int) else own or "(no thread)"
                )
                if origin.counter:
                    descriptor.name = " ".join(origin.counter)
                    descriptor.counter.SetInParent()
                else:
                    # Perfetto binds no flow event on a track that it may merge with another.
                    descriptor.sibling_merge_behavior = TrackDescriptor.SIBLING_MERGE_BEHAVIOR_NONE
            yield descriptor

    def _number(self, place: tuple[Any, Any]) -> int:
        pid, tid = place
        return self._add(tid if isinstance(tid, Origin) else Origin(id_of(pid), id_of(tid)), 0)

    def _add(self, origin: Origin, lane: int) -> int:
        if origin.tid is not None:
            self._add(Origin(origin.pid), 0)
        number = self._numbers[origin, lane]
        if number == len(self._table):
            self._table.append((origin, lane))
            self.uuid.append(self._uuids[f"{origin} {lane}"])
        return number


def _describe_process(descriptor: Any, origin: Origin, facts: dict[str, Any]) -> None:
    descriptor.child_ordering = TrackDescriptor.EXPLICIT
    name, labels = facts.get("name", ""), facts.get("labels", "")
    # A GPU is a plain group. Perfetto would sort a process's tracks by name, and call the first GPU "Process 0".
    if _GPU.match(labels):
        descriptor.name = f"{labels} ({name})" if name else labels
    elif _GPU.match(name):
        descriptor.name = name
    elif isinstance(origin.pid, int) and 0 <= origin.pid < 1 << 31:
        descriptor.process.pid = origin.pid
        if name:
            descriptor.process.process_name = name
        if labels:
            descriptor.process.process_labels.append(labels)
    else:
        descriptor.name = name or str(origin.pid) or "(no process)"
