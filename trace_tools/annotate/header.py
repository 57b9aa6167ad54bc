"""The top-level keys of an annotated trace: its label map, and what a later annotation needs in order to undo it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import msgspec

from trace_tools.attribute import LabelledTrace
from trace_tools.model import labelmap
from trace_tools.model.trace import Trace, TrackId
from trace_tools.read.header import LOSSES, ORIGINAL_KEY, STAMP_KEY, Original
from trace_tools.util.errors import InputError

VERSION = 1
MAP_KEY = "graphlabel_annotation_labels"

#: In the order of `ImplicitLabels`.
_IMPLICIT_LABELS: Final = ("none", "modules", "ops")

CATEGORY = "graphlabel"
#: The arrow to replay N has the id `FIRST_ARROW + N`, far from any correlation id.
FIRST_ARROW = 0x676C << 32


class Stamp(msgspec.Struct, frozen=True):
    version: int = VERSION
    #: The `pid`, `stream` and `tid` of each stream's track before any annotation.
    streams: tuple[tuple[TrackId, TrackId, TrackId], ...] = ()
    #: The `pid` and `tid` of each track that was added.
    tracks: tuple[tuple[TrackId, TrackId], ...] = ()


class _Version(msgspec.Struct):
    version: int


def earlier_stamp(trace: Trace) -> Stamp | None:
    if (text := trace.header.get(STAMP_KEY)) is None:
        return None
    try:
        if (version := msgspec.json.decode(text, type=_Version).version) > VERSION:
            cause = f"its annotation's version {version} is newer than version {VERSION}, which this graphlabel writes"
            raise InputError(trace.origin, cause, "Upgrade graphlabel")
        return msgspec.json.decode(text, type=Stamp)
    except ValueError as error:
        cause = f"its key {STAMP_KEY!r} is damaged ({error})"
        raise InputError(trace.origin, cause, "Annotate the original trace") from None


def top_level_keys(processes: Sequence[LabelledTrace], *, with_losses: bool = True) -> dict[str, bytes]:
    """The input's own keys, and ours for each process. The stamp is added last, after the events."""
    headers = (labelled.trace.header.items() for labelled in processes)
    ours = (STAMP_KEY, MAP_KEY, ORIGINAL_KEY)
    keys = {key: value for header in headers for key, value in header if key.partition("@")[0] not in ours}
    for labelled in processes:
        trace = labelled.trace
        # Stored labels are found by correlation, which only means something within one process.
        suffix = f"@{trace.process}" if trace.merged else ""
        keys[MAP_KEY + suffix] = msgspec.json.encode(labelmap.pack(labelled.graphs))
        losses = {code: trace.warnings[code] for code in LOSSES if with_losses and trace.warnings[code]}
        original = Original(_IMPLICIT_LABELS[labelled.implicit_labels], losses)
        if original != Original():
            keys[ORIGINAL_KEY + suffix] = msgspec.json.encode(original)
    return keys
