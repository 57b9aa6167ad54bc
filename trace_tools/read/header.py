"""The facts that a trace's top-level keys state. A key that is missing or makes no sense states nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from trace_tools.model.labelmap import TRACE_KEY_PREFIX, Graph
from trace_tools.model.trace import AnnotatedCopy, Device

Header = Mapping[str, bytes]

ANNOTATION_KEY = "graphlabel_annotation"
#: The name in `deviceProperties` of each figure of a `Device`. Only traces made from a Nsight export have the last two.
DEVICE_FIGURES = {"sm_count": "numSms", "memory_bandwidth": "memoryBandwidth", "clock_hz": "clockHz"}


def rank(header: Header) -> int | None:
    return _integer(_value(header, "distributedInfo", dict).get("rank"))


def world_size(header: Header) -> int | None:
    return _integer(_value(header, "distributedInfo", dict).get("world_size"))


def base_time(header: Header) -> int:
    """The machine's clock at the trace's time 0, or 0."""
    return _integer(_value(header, "baseTimeNanoseconds", int)) or 0


def note(header: Header) -> str:
    return str(_value(header, "simulated", str))


def devices(header: Header) -> tuple[Device, ...]:
    described = [entry for entry in _value(header, "deviceProperties", list) if isinstance(entry, dict)]
    return tuple(_device(entry, place) for place, entry in enumerate(described))


def packed_map(key: str, value: bytes) -> tuple[str, str] | None:
    """For a key that holds a label map: its process, which follows an `@`, or "" for all; and the map."""
    if not key.startswith(TRACE_KEY_PREFIX) or not value.startswith(b'"'):
        return None
    return key.partition("@")[2], msgspec.json.decode(value, type=str)


def annotated_copy(header: Header, graphs: Iterable[Graph]) -> AnnotatedCopy | None:
    """The options are in the annotation's own key or, in files of the first release, the keys of empty graphs."""
    flags = {graph.key for graph in graphs if graph.pinned and not graph.nodes}
    if ANNOTATION_KEY not in header and not flags:
        return None
    stamp = _value(header, ANNOTATION_KEY, dict)
    return AnnotatedCopy(
        modules=stamp.get("modules") is True or "modules" in flags,
        ops_as_modules=stamp.get("ops_as_modules") is True or "ops" in flags,
    )


def _device(entry: dict[str, Any], place: int) -> Device:
    number, name = _integer(entry.get("id")), entry.get("name")
    major, minor = _integer(entry.get("computeMajor")), _integer(entry.get("computeMinor"))
    return Device(
        place if number is None else number,
        name if isinstance(name, str) else "",
        None if major is None or minor is None else (major, minor),
        **{field: _integer(entry.get(key)) or None for field, key in DEVICE_FIGURES.items()},
    )


def _integer(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def _value(header: Header, key: str, kind: type) -> Any:
    try:
        return msgspec.json.decode(header.get(key, b""), type=kind)
    except (ValueError, RecursionError):
        return kind()
