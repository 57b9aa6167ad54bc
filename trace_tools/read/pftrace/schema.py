"""The part of Perfetto's protobuf schema that graphlabel reads and writes, as message classes.

The classes are built at import. Generated ones, such as the `perfetto` package's, refuse any protobuf runtime older
than their compiler, and the serving engines pin old ones. Fields that are not listed here are skipped.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from trace_tools.read.pftrace.fields import ENUMS, MESSAGES

_PACKAGE = "graphlabel.perfetto"
_Field = descriptor_pb2.FieldDescriptorProto


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="graphlabel_perfetto.proto", package=_PACKAGE, syntax="proto2")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        choices = list(dict.fromkeys(field.one_of for field in fields.values() if field.one_of))
        for choice in choices:
            message.oneof_decl.add(name=choice)
        for field_name, field in fields.items():
            label = _Field.LABEL_REPEATED if field.repeated else _Field.LABEL_OPTIONAL
            added = message.field.add(name=field_name, number=field.number, label=label)
            if field.type in MESSAGES:
                added.type, added.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{field.type}"
            else:
                added.type = getattr(_Field, f"TYPE_{field.type.upper()}")
            if field.one_of:
                added.oneof_index = choices.index(field.one_of)
        for enum_name, values in ENUMS.get(name, {}).items():
            enum = message.enum_type.add(name=enum_name)
            for value_name, number in values.items():
                enum.value.add(name=value_name, number=number)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{name}")) for name in MESSAGES
    }


CLASSES = _build()
Trace = CLASSES["Trace"]
TracePacket = CLASSES["TracePacket"]
TrackEvent = CLASSES["TrackEvent"]
LegacyEvent = CLASSES["LegacyEvent"]
DebugAnnotation = CLASSES["DebugAnnotation"]
InternedData = CLASSES["InternedData"]
TrackDescriptor = CLASSES["TrackDescriptor"]
