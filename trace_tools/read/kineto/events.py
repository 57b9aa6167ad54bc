"""The fields of a trace event that graphlabel uses, decoded from JSON, and their times as exact nanoseconds."""

from __future__ import annotations

import decimal
import functools
import math
import operator
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from trace_tools.read.roles import Category
from trace_tools.read.tables import NO_TIME
from trace_tools.util.arrays import Ints

# Below 2**43 a float of microseconds still holds every nanosecond. Larger ones fail validation and are read as text.
_MAX_FLOAT = float(1 << 43)
_MAX_MICROS = 4 * 10**15
Micros = (
    Annotated[int, msgspec.Meta(gt=-_MAX_MICROS, lt=_MAX_MICROS)]
    | Annotated[float, msgspec.Meta(gt=-_MAX_FLOAT, lt=_MAX_FLOAT)]
)
_Int64 = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
NULL = msgspec.Raw(b"null")


class Args(msgspec.Struct, frozen=True, gc=False):
    device: int | str | None = None
    stream: int | str | None = None
    correlation: _Int64 = 0
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    bytes: int = -1
    graph_id: _Int64 = msgspec.field(default=0, name="graph id")
    node_id: _Int64 = msgspec.field(default=-1, name="graph node id")
    sequence: _Int64 = msgspec.field(default=-1, name="Sequence number")
    forward_thread: _Int64 = msgspec.field(default=0, name="Fwd thread id")
    annotation: str = ""
    name: str = ""
    old_name: str = msgspec.field(default="", name="str")
    autograd_phase: str = ""
    kernel: str = ""
    dims: msgspec.Raw = msgspec.field(default=NULL, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=NULL, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=NULL, name="Input Strides")
    concrete: msgspec.Raw = msgspec.field(default=NULL, name="Concrete Inputs")
    collective: str = msgspec.field(default="", name="Collective name")
    elements_in: _Int64 = msgspec.field(default=-1, name="In msg nelems")
    elements_out: _Int64 = msgspec.field(default=-1, name="Out msg nelems")
    group_size: _Int64 = msgspec.field(default=-1, name="Group size")
    dtype: str = ""


_NO_ARGS: Any = Args()


class _Common(msgspec.Struct, gc=False):
    cat: Category = Category.OTHER
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    args: Args = _NO_ARGS


class KinetoEvent(_Common, gc=False):
    """An event of any phase, with its times as they are written."""

    ph: str = ""
    ts: msgspec.Raw = NULL
    dur: msgspec.Raw = NULL


class _Complete(_Common, tag_field="ph", tag="X", gc=False):
    ph = "X"
    ts: Micros = math.nan
    dur: Micros = math.nan


class _Metadata(msgspec.Struct, tag_field="ph", tag="M", gc=False):
    ph = "M"
    cat = Category.METADATA
    name: str = ""
    pid: int | str = 0
    args: Args = _NO_ARGS


#: Flows, instants and counters. These have no fields, so msgspec skips their text.
_SKIPPED = [
    msgspec.defstruct("Skipped", [], tag_field="ph", tag=ph, gc=False, namespace={"ph": ph, "cat": Category.OTHER})
    for ph in "iICstfbne"
]


class Decoded(NamedTuple):
    events: list[KinetoEvent]
    #: Whether the times are numbers and there are no `B`/`E` pairs. Then the events are of quicker types
    #: that have the same fields, with floats for times.
    regular: bool


def decode(data: bytes) -> Decoded:
    """One event per element of the JSON array, whatever the element is."""
    regular, loose, single = _decoders()
    try:
        return Decoded(regular.decode(data), True)
    except msgspec.ValidationError:
        pass
    try:
        return Decoded(loose.decode(data), False)
    except msgspec.ValidationError:
        return Decoded([_salvage(raw, single) for raw in msgspec.json.decode(data, type=list[msgspec.Raw])], False)


@functools.cache
def _decoders() -> tuple[msgspec.json.Decoder[Any], ...]:
    regular = functools.reduce(operator.or_, _SKIPPED, _Complete | _Metadata)
    return (
        msgspec.json.Decoder(list[regular]),  # type: ignore[valid-type]
        msgspec.json.Decoder(list[KinetoEvent], strict=False),
        msgspec.json.Decoder(KinetoEvent, strict=False),
    )


def _salvage(raw: msgspec.Raw, decoder: msgspec.json.Decoder[Any]) -> KinetoEvent:
    """Decodes an event without those of its fields that are of a type that makes no sense."""

    def attempt(value: object) -> KinetoEvent | None:
        try:
            event: KinetoEvent = decoder.decode(msgspec.json.encode(value))
        except ValueError:
            return None
        return event

    def members(value: msgspec.Raw) -> dict[str, Any]:
        try:
            return msgspec.json.decode(value, type=dict[str, msgspec.Raw])
        except ValueError:
            return {}

    if event := attempt(raw):
        return event
    fields = members(raw)
    args = members(fields.pop("args", NULL))
    if bytes(args.get("annotation", b"")).startswith((b"[", b"{")):
        args["annotation"] = bytes(args["annotation"]).decode()
    usable = {key: value for key, value in fields.items() if attempt({key: value})}
    usable["args"] = {key: value for key, value in args.items() if attempt({"args": {key: value}})}
    return attempt(usable) or KinetoEvent()


def nanoseconds(micros: NDArray[np.float64]) -> Ints:
    """Exact nanoseconds from microseconds, with `NO_TIME` for NaN."""
    missing = np.isnan(micros)
    micros = np.where(missing, 0, micros)
    whole = np.floor(micros)
    result: Ints = whole.astype(np.int64) * 1000 + np.rint((micros - whole) * 1000).astype(np.int64)
    result[missing] = NO_TIME
    return result


def parse_time(raw: msgspec.Raw) -> int:
    """Exact nanoseconds from microseconds written as a JSON number or string."""
    text = bytes(raw).strip(b'"')
    try:
        if text[-4:-3] == b"." and text[-3:].isdigit():
            value = int(text[:-4] + text[-3:])
        elif abs(micros := float(text)) < _MAX_FLOAT:
            value = int(micros // 1) * 1000 + round(micros % 1 * 1000)  # as in `nanoseconds`, to the last digit
        elif abs(micros) < _MAX_MICROS:
            value = round(decimal.Decimal(text.decode()) * 1000)
        else:
            return NO_TIME
    except (ValueError, ArithmeticError):
        return NO_TIME
    return value if abs(value) < _MAX_MICROS * 1000 else NO_TIME


def format_time(ns: int) -> bytes:
    """Microseconds as a JSON number that loses nothing."""
    return b"%s%d.%03d" % (b"-" if ns < 0 else b"", *divmod(abs(ns), 1000))
