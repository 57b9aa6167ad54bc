"""What graphlabel puts into a protobuf trace, so that it can be turned back into the JSON that it came from."""

from __future__ import annotations

import msgspec

from trace_tools.model.trace import TrackId

#: Begins the name of a metadata entry that holds a top-level key, with its value as JSON.
KEY_PREFIX = "json:"
#: The annotation that holds, as a JSON object, those fields of an event that protobuf has no place for.
FIELDS = "graphlabel.fields"


class Origin(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The description of a track that graphlabel wrote: what its events were in JSON."""

    pid: TrackId
    #: None for a process.
    tid: TrackId | None = None
    #: A counter's event name, and the key of its value in the args.
    counter: tuple[str, str] | None = None
