"""The facts that a trace's top-level keys state. A key that is missing or makes no sense states nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from trace_tools.model.labelmap import TRACE_KEY_PREFIX, Graph
from trace_tools.model.trace import AnnotatedCopy, Device

Header = Mapping[str, bytes]

STAMP_KEY = "graphlabel_annotation"
#: In a file of several processes there is one for each, with `@` and its pid after this name.
ORIGINAL_KEY = "graphlabel_annotation_original"
#: The name in `deviceProperties` of each figure of a `Device`. Only traces made from a Nsight export have the last two.
DEVICE_FIGURES = {"sm_count": "numSms", "memory_bandwidth": "memoryBandwidth", "clock_hz": "clockHz"}


class Original(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `annotate` knew of a process, and what the events of its copy do not show."""

    #: Whether `nn.Module: ` events were labels, or the outermost ops in their place.
    implicit_labels: Literal["none", "modules", "ops"] = "none"
    #: By the code of its warning, what the original file had lost.
    losses: dict[str, int] = {}


#: The warnings that a copy carries on.
LOSSES = ("truncated", "unreadable_event", "impossible_event", "overlong_event")
_VERSIONS = {
    "torch_version": "PyTorch",
    "cuda_runtime_version": "CUDA runtime",
    "cuda_driver_version": "CUDA driver",
    "hip_runtime_version": "HIP runtime",
    "hip_driver_version": "HIP driver",
}


def rank(header: Header) -> int | None:
    return _integer(_value(header, "distributedInfo", dict).get("rank"))


def world_size(header: Header) -> int | None:
    return _integer(_value(header, "distributedInfo", dict).get("world_size"))


def base_time(header: Header) -> int:
    """The machine's clock at the trace's time 0, or 0."""
    return _integer(_value(header, "baseTimeNanoseconds", int)) or 0


def versions(header: Header) -> dict[str, str]:
    """Of the libraries that the trace names. The profiler writes CUDA 12.8 as 12080."""
    found = {"NCCL": str(_value(header, "distributedInfo", dict).get("nccl_version", ""))}
    for key, name in _VERSIONS.items():
        number = _integer(_value(header, key, int))
        is_cuda = number and key.startswith("cuda")
        found[name] = (
            f"{number // 1000}.{number % 1000 // 10}" if number and is_cuda else str(number or _value(header, key, str))
        )
    return {name: version for name, version in found.items() if version}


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


def original(header: Header, process: str) -> Original:
    """It is empty unless `annotate` wrote the file."""
    own_key = f"{ORIGINAL_KEY}@{process}"
    found: Original = _value(header, own_key if own_key in header else ORIGINAL_KEY, Original)
    return found


def annotated_copy(header: Header, process: str, graphs: Iterable[Graph]) -> AnnotatedCopy | None:
    """None unless `annotate` wrote the file."""
    # Version 0.1 stored the implicit labels as the keys of empty graphs.
    implicit = {graph.key for graph in graphs if graph.pinned and not graph.nodes}
    implicit |= {original(header, process).implicit_labels} - {"none"}
    if STAMP_KEY not in header and not implicit:
        return None
    return AnnotatedCopy(modules=bool(implicit), ops_as_modules="ops" in implicit)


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
