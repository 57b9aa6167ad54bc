"""The protobuf fields that graphlabel uses, which a test checks against Perfetto's own, and what it keeps in them."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from trace_tools.model.trace import TrackId


class ProtoField(NamedTuple):
    number: int
    #: A scalar type, or the name of a message. Enums are `int32`.
    type: str
    repeated: bool = False
    one_of: str = ""


_F = ProtoField

MESSAGES: dict[str, dict[str, ProtoField]] = {
    "Trace": {"packet": _F(1, "TracePacket", repeated=True)},
    "TracePacket": {
        "chrome_events": _F(5, "ChromeEventBundle", one_of="data"),
        "track_event": _F(11, "TrackEvent", one_of="data"),
        "compressed_packets": _F(50, "bytes", one_of="data"),
        "track_descriptor": _F(60, "TrackDescriptor", one_of="data"),
        "timestamp": _F(8, "uint64"),
        "trusted_packet_sequence_id": _F(10, "uint32"),
        "interned_data": _F(12, "InternedData"),
        "sequence_flags": _F(13, "uint32"),
        "incremental_state_cleared": _F(41, "bool"),
        "timestamp_clock_id": _F(58, "uint32"),
        "trace_packet_defaults": _F(59, "TracePacketDefaults"),
        "first_packet_on_sequence": _F(87, "bool"),
    },
    "TracePacketDefaults": {
        "track_event_defaults": _F(11, "TrackEventDefaults"),
        "timestamp_clock_id": _F(58, "uint32"),
    },
    "TrackEventDefaults": {"track_uuid": _F(11, "uint64")},
    "ChromeEventBundle": {"metadata": _F(2, "ChromeMetadata", repeated=True)},
    "ChromeMetadata": {"name": _F(1, "string"), "string_value": _F(2, "string")},
    "InternedData": {
        "event_categories": _F(1, "EventName", repeated=True),
        "event_names": _F(2, "EventName", repeated=True),
        "debug_annotation_names": _F(3, "EventName", repeated=True),
        "debug_annotation_string_values": _F(29, "InternedString", repeated=True),
    },
    "EventName": {"iid": _F(1, "uint64"), "name": _F(2, "string")},
    "InternedString": {"iid": _F(1, "uint64"), "str": _F(2, "bytes")},
    "TrackEvent": {
        "category_iids": _F(3, "uint64", repeated=True),
        "debug_annotations": _F(4, "DebugAnnotation", repeated=True),
        "legacy_event": _F(6, "LegacyEvent"),
        "type": _F(9, "int32"),
        "name_iid": _F(10, "uint64"),
        "track_uuid": _F(11, "uint64"),
        "categories": _F(22, "string", repeated=True),
        "name": _F(23, "string"),
        "counter_value": _F(30, "int64"),
        "double_counter_value": _F(44, "double"),
        "flow_ids": _F(47, "fixed64", repeated=True),
        "terminating_flow_ids": _F(48, "fixed64", repeated=True),
    },
    "LegacyEvent": {
        "phase": _F(2, "int32"),
        "duration_us": _F(3, "int64"),
        "unscoped_id": _F(6, "uint64"),
        "local_id": _F(10, "uint64"),
        "global_id": _F(11, "uint64"),
        "bind_to_enclosing": _F(12, "bool"),
    },
    "DebugAnnotation": {
        "name_iid": _F(1, "uint64"),
        "name": _F(10, "string"),
        "bool_value": _F(2, "bool", one_of="value"),
        "uint_value": _F(3, "uint64", one_of="value"),
        "int_value": _F(4, "int64", one_of="value"),
        "double_value": _F(5, "double", one_of="value"),
        "string_value": _F(6, "string", one_of="value"),
        "pointer_value": _F(7, "uint64", one_of="value"),
        "nested_value": _F(8, "NestedValue", one_of="value"),
        "legacy_json_value": _F(9, "string", one_of="value"),
        "string_value_iid": _F(17, "uint64", one_of="value"),
        "dict_entries": _F(11, "DebugAnnotation", repeated=True),
        "array_values": _F(12, "DebugAnnotation", repeated=True),
    },
    "NestedValue": {
        "nested_type": _F(1, "int32"),
        "dict_keys": _F(2, "string", repeated=True),
        "dict_values": _F(3, "NestedValue", repeated=True),
        "array_values": _F(4, "NestedValue", repeated=True),
        "int_value": _F(5, "int64"),
        "double_value": _F(6, "double"),
        "bool_value": _F(7, "bool"),
        "string_value": _F(8, "string"),
    },
    "TrackDescriptor": {
        "uuid": _F(1, "uint64"),
        "name": _F(2, "string"),
        "process": _F(3, "ProcessDescriptor"),
        "thread": _F(4, "ThreadDescriptor"),
        "parent_uuid": _F(5, "uint64"),
        "counter": _F(8, "CounterDescriptor"),
        "static_name": _F(10, "string"),
        "child_ordering": _F(11, "int32"),
        "sibling_order_rank": _F(12, "int32"),
        "description": _F(14, "string"),
        "sibling_merge_behavior": _F(15, "int32"),
    },
    "ProcessDescriptor": {
        "pid": _F(1, "int32"),
        "process_name": _F(6, "string"),
        "process_labels": _F(8, "string", repeated=True),
    },
    "ThreadDescriptor": {"pid": _F(1, "int32"), "tid": _F(2, "int64"), "thread_name": _F(5, "string")},
    "CounterDescriptor": {},
}

#: By message, the values of its enums. They become attributes of its class.
ENUMS: dict[str, dict[str, dict[str, int]]] = {
    "TracePacket": {"SequenceFlags": {"SEQ_INCREMENTAL_STATE_CLEARED": 1, "SEQ_NEEDS_INCREMENTAL_STATE": 2}},
    "TrackEvent": {"Type": {"TYPE_SLICE_BEGIN": 1, "TYPE_SLICE_END": 2, "TYPE_INSTANT": 3, "TYPE_COUNTER": 4}},
    "NestedValue": {"NestedType": {"DICT": 1, "ARRAY": 2}},
    "TrackDescriptor": {
        "ChildTracksOrdering": {"EXPLICIT": 3},
        "SiblingMergeBehavior": {"SIBLING_MERGE_BEHAVIOR_NONE": 2},
    },
}


# What graphlabel puts into a protobuf trace, so that it can be turned back into the JSON that it came from.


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
