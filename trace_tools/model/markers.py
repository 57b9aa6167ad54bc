"""Names of the CPU events that graphlabel leaves in a profile.

Users see them in their own tools, such as `key_averages()`, so they are meant to be read:

    graphlabel: mlp {'class': 'Linear'}     around a label
    graphlabel fused: [['mlp'], ['norm']]   around the launch of a fused kernel
    graphlabel replay: decode #7f3a9c       just before a replay, with the graph's name and key

The profiler writes names into its JSON unescaped. So JSON in a name has single quotes, and whatever else is not plain
ASCII is percent-encoded. Stored traces have an older spelling, `graphlabel.label:mlp?{%22class%22:%22Linear%22}`, which
is read too.

Under Nsight Systems the same facts are NVTX events in the domain `graphlabel`. There a label is a range with its plain
name, replays and fused kernels are ranges with the names made here, and the label map is a series of marks.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

# How each kind of marker begins: first as it is written, and then in the older spelling.
LABEL = ("graphlabel: ", "graphlabel.label:")
REPLAY = ("graphlabel replay: ", "graphlabel.replay:")
FUSED = ("graphlabel fused: ", "graphlabel.fused:")
PREFIXES = (*LABEL, *REPLAY, *FUSED)
MAP = "graphlabel.map:"
NVTX_DOMAIN = "graphlabel"
#: The key of a label's `meta` under which `[flops, bytes]` travel. It is never shown as meta.
WORK_KEY = "graphlabel.work"
#: Likewise, the key that marks a label which goes on with an earlier entry that was interrupted.
RESUMED_KEY = "graphlabel.resumed"
#: In place of a key, for a graph that has no map. It keeps a graph with the same kernels from lending its labels.
UNLABELLED = "unlabelled"

_PLAIN = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) not in "\"'\\%{")
_MAP_PIECE = re.compile(re.escape(MAP) + r"(?P<map>\w+):(?P<index>\d{1,9})/(?P<count>\d{1,9}):(?P<text>.*)")


class DeclaredWork(NamedTuple):
    """What `label(name, flops=, bytes=)` says of one entry."""

    flops: int | None = None
    bytes: int | None = None


def label_marker(name: str, meta: Mapping[str, Any] | None = None) -> str:
    marker = LABEL[0] + _encode(name)
    return f"{marker} {_encode_json(meta)}" if meta else marker


def parse_label(marker: str) -> tuple[str, dict[str, Any] | None]:
    """The label's name and meta."""
    name, meta = _split_label(marker)
    return unquote(name), split_work(_parse_json(meta))[0]


def parse_work(marker: str) -> DeclaredWork | None:
    """The work that a label declares, if any."""
    return split_work(_parse_json(_split_label(marker)[1]))[1]


def is_of_a_module(marker: str) -> bool:
    """Whether a label was opened for a module's call. Such a label has the module's class in its meta."""
    return "class" in (parse_label(marker)[1] or ())


def is_resumed(marker: str) -> bool:
    """Whether a label is a later stretch of an earlier entry, and so no new call."""
    meta = _parse_json(_split_label(marker)[1]) if RESUMED_KEY in marker else None
    return isinstance(meta, dict) and meta.get(RESUMED_KEY) is True


def _split_label(marker: str) -> tuple[str, str]:
    """Its name and its meta, both still encoded."""
    if marker.startswith(LABEL[0]):
        name, brace, meta = marker.removeprefix(LABEL[0]).partition(" {")
        return name, brace + meta
    name, _, meta = marker.removeprefix(LABEL[1]).partition("?")
    return name, meta


def split_work(meta: object) -> tuple[dict[str, Any] | None, DeclaredWork | None]:
    """The user's own meta, and the declared work that travelled in it."""
    if not isinstance(meta, dict):
        return None, None
    if WORK_KEY not in meta and RESUMED_KEY not in meta:
        return meta, None
    own = {key: value for key, value in meta.items() if key not in (WORK_KEY, RESUMED_KEY)} or None
    match meta.get(WORK_KEY):
        case [flops, size]:
            work = DeclaredWork(_amount(flops), _amount(size))
            return own, work if work != (None, None) else None
    return own, None


def replay_marker(key: str, name: str = "") -> str:
    return f"{REPLAY[0]}{_encode(name)} #{_encode(key)}" if name else REPLAY[0] + _encode(key)


def parse_replay(marker: str) -> str:
    """The graph's key."""
    return unquote(marker.partition(":")[2].rpartition("#")[2].strip())


def fused_marker(paths: Sequence[Sequence[str]]) -> str:
    """Wraps the launch of a fused kernel. `paths` are its origins, each relative to the label around the marker."""
    return FUSED[0] + _encode_json(paths)


def parse_fused(marker: str) -> tuple[tuple[str, ...], ...]:
    paths = _parse_json(marker.partition(":")[2])
    if not isinstance(paths, list):
        return ()
    return tuple(tuple(map(str, path)) for path in paths if isinstance(path, list))


def map_marks(packed: str, piece_length: int) -> list[str]:
    """The NVTX marks that carry a packed label map: `graphlabel.map:<checksum>:<index>/<count>:<piece>`."""
    checksum = f"{zlib.crc32(packed.encode()):08x}"
    pieces = [packed[start : start + piece_length] for start in range(0, len(packed), piece_length)]
    return [f"{MAP}{checksum}:{index}/{len(pieces)}:{piece}" for index, piece in enumerate(pieces)]


def parse_maps(marks: Iterable[str]) -> list[str]:
    """The packed label maps in these marks, which may come in any order and many times.

    A map with a piece missing is left out: the recording began or ended while it was being sent.
    """
    found: dict[tuple[str, int], dict[int, str]] = {}
    for piece in filter(None, map(_MAP_PIECE.fullmatch, marks)):
        found.setdefault((piece["map"], int(piece["count"])), {})[int(piece["index"])] = piece["text"]
    return [
        "".join(pieces[index] for index in range(count))
        for (_, count), pieces in found.items()
        if len(pieces) == count and max(pieces) < count
    ]


def _amount(value: object) -> int | None:
    return round(value) if isinstance(value, (int, float)) and 0 <= value < 2**63 else None


def _encode(text: str) -> str:
    return quote(text, safe=_PLAIN, errors="backslashreplace")


def _encode_json(value: object) -> str:
    return quote(json.dumps(value), safe=_PLAIN + '"{').replace('"', "'")


def _parse_json(encoded: str) -> object:
    try:
        return json.loads(unquote(encoded.replace("'", '"'))) if encoded else None
    except (ValueError, RecursionError):
        return None
