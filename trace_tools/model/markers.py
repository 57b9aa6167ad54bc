"""Names of the CPU events that graphlabel leaves in a profile.

The profiler writes names into its JSON unescaped, so everything but plain ASCII is percent-encoded.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

LABEL = "graphlabel.label:"
REPLAY = "graphlabel.replay:"
FUSED = "graphlabel.fused:"
#: In place of a key, for a graph that has no map. It keeps a graph with the same kernels from lending its labels.
UNLABELLED = "unlabelled"

_PLAIN = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) not in "\"'\\%?")


def label_marker(name: str, meta: Mapping[str, Any] | None = None) -> str:
    marker = LABEL + _encode(name)
    return f"{marker}?{_encode(json.dumps(meta, separators=(',', ':')))}" if meta else marker


def parse_label(marker: str) -> tuple[str, dict[str, Any] | None]:
    name, _, meta = marker.removeprefix(LABEL).partition("?")
    parsed = _parse_json(meta)
    return unquote(name), parsed if isinstance(parsed, dict) else None


def replay_marker(key: str) -> str:
    return REPLAY + _encode(key)


def parse_replay(marker: str) -> str:
    return unquote(marker.removeprefix(REPLAY))


def fused_marker(paths: Sequence[Sequence[str]]) -> str:
    """Wraps the launch of a fused kernel. `paths` are its origins, each relative to the label around the marker."""
    return FUSED + _encode(json.dumps(paths, separators=(",", ":")))


def parse_fused(marker: str) -> tuple[tuple[str, ...], ...]:
    paths = _parse_json(marker.removeprefix(FUSED))
    if not isinstance(paths, list):
        return ()
    return tuple(tuple(map(str, path)) for path in paths if isinstance(path, list))


def _encode(text: str) -> str:
    return quote(text, safe=_PLAIN, errors="backslashreplace")


def _parse_json(encoded: str) -> object:
    try:
        return json.loads(unquote(encoded)) if encoded else None
    except (ValueError, RecursionError):
        return None
