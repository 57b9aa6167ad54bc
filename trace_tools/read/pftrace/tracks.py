"""Gives each track of a protobuf trace the `pid` and `tid` that it would have in JSON."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import msgspec

from trace_tools.model.trace import TrackId
from trace_tools.read.pftrace.conventions import Origin

#: Tracks with no number of their own are numbered from here, above any real process, thread or stream.
_MADE_UP = 1 << 30
_NUMBERED = re.compile(r"(?:thread|stream) (\d{1,9})\b")
#: `annotate` writes a GPU's process as a plain group, with its labels and its name in one text.
_GPU_GROUP = re.compile(r"(?P<labels>GPU \d[^(]*) \((?P<name>.*)\)", re.DOTALL)


class TrackPlace(NamedTuple):
    pid: TrackId
    tid: TrackId
    #: `"pid":...,"tid":...`
    place: bytes
    counter: tuple[str, str]


def text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


class TrackPlaces(dict[int, TrackPlace]):
    """By uuid. A track is worked out when it is first used, as a descriptor may come before its parent's."""

    def __init__(self) -> None:
        self.descriptors: dict[int, Any] = {}
        self._tids: dict[tuple[TrackId, object], int] = {}
        self._taken: set[tuple[TrackId, int]] = set()
        self._made_up = _MADE_UP

    def describe(self, descriptor: Any) -> None:
        known = self.descriptors.setdefault(descriptor.uuid, type(descriptor)())
        known.MergeFrom(descriptor)

    def __missing__(self, uuid: int) -> TrackPlace:
        descriptor = self.descriptors.get(uuid)
        name = text(descriptor.name or descriptor.static_name) if descriptor else ""
        counter = None
        if descriptor and (origin := _origin(descriptor)):
            pid, tid, counter = origin.pid, 0 if origin.tid is None else origin.tid, origin.counter
        elif descriptor and descriptor.HasField("thread"):
            pid, tid = descriptor.thread.pid, descriptor.thread.tid
            self._taken.add((descriptor.thread.pid, descriptor.thread.tid))
        else:
            pid = self._pid(uuid)
            # Siblings that name the same thread or stream are its lanes.
            tid = self._tid(pid, (descriptor.parent_uuid, name) if descriptor and _NUMBERED.match(name) else uuid, name)
        place = msgspec.json.encode({"pid": pid, "tid": tid})[1:-1]
        track = self[uuid] = TrackPlace(pid, tid, place, counter or (name, "value"))
        return track

    def metadata(self) -> list[bytes]:
        """The events that name and order the processes and threads."""
        found: dict[tuple[str, TrackId, TrackId], dict[str, Any]] = {}
        for uuid, descriptor in self.descriptors.items():
            if descriptor.HasField("counter"):
                continue
            origin = _origin(descriptor)
            process, thread = descriptor.process, descriptor.thread
            name = text(thread.thread_name or process.process_name or descriptor.name or descriptor.static_name)
            if origin:
                is_process = origin.tid is None
            else:
                is_root = descriptor.parent_uuid not in self.descriptors and not descriptor.HasField("thread")
                is_process = is_root or descriptor.HasField("process")
            kind = "process" if is_process else "thread"
            place = (origin.pid if origin else self._pid(uuid), 0) if is_process else self[uuid][:2]
            if origin and is_process and (gpu := _GPU_GROUP.fullmatch(name)):
                name = gpu["name"]
                found.setdefault(("process_labels", *place), {"labels": gpu["labels"]})
            if name:
                found.setdefault((f"{kind}_name", *place), {"name": name})
            if process.process_labels:
                found.setdefault(("process_labels", *place), {"labels": ",".join(map(text, process.process_labels))})
            if descriptor.HasField("sibling_order_rank"):
                found.setdefault((f"{kind}_sort_index", *place), {"sort_index": descriptor.sibling_order_rank})
        return [
            msgspec.json.encode({"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args})
            for (name, pid, tid), args in found.items()
        ]

    def _pid(self, uuid: int) -> TrackId:
        seen = set()
        while (descriptor := self.descriptors.get(uuid)) and uuid not in seen:
            for owner in ("process", "thread"):
                if descriptor.HasField(owner):
                    return int(getattr(descriptor, owner).pid)
            if descriptor.parent_uuid not in self.descriptors:
                break
            seen.add(uuid)
            uuid = descriptor.parent_uuid
        return self._tid("", uuid, "")

    def _tid(self, pid: TrackId, key: object, name: str) -> int:
        if (pid, key) not in self._tids:
            numbered = _NUMBERED.match(name)
            if numbered and (pid, int(numbered[1])) not in self._taken:
                number = int(numbered[1])
            else:
                number = self._made_up = self._made_up + 1
            self._tids[pid, key] = number
            self._taken.add((pid, number))
        return self._tids[pid, key]


def _origin(descriptor: Any) -> Origin | None:
    try:
        return msgspec.json.decode(descriptor.description, type=Origin)
    except ValueError:
        return None
