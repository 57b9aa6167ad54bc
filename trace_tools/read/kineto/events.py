"""The fields of a trace event that graphlabel uses, decoded from JSON, and their times as exact nanoseconds."""

from __future__ import annotations

import decimal
import functools
import operator
from collections.abc import Sequence
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from trace_tools.read.roles import Category
from trace_tools.read.tables import NO_TIME
from trace_tools.util.arrays import Ints, ints

#: Values wait in lists until there are this many, because one numpy call costs as much as dozens of events.
BATCH = 2048

# Below 2**43 a float of microseconds still holds every nanosecond. Larger ones fail validation and are read as text.
_MAX_FLOAT = float(1 << 43)
_MAX_MICROS = 4 * 10**15
_Micros = (
    Annotated[int, msgspec.Meta(gt=-_MAX_MICROS, lt=_MAX_MICROS)]
    | Annotated[float, msgspec.Meta(gt=-_MAX_FLOAT, lt=_MAX_FLOAT)]
)
_Int64 = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
_NULL = msgspec.Raw(b"null")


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
    dims: msgspec.Raw = msgspec.field(default=_NULL, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_NULL, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_NULL, name="Input Strides")
    concrete: msgspec.Raw = msgspec.field(default=_NULL, name="Concrete Inputs")
    collective: str = msgspec.field(default="", name="Collective name")
    elements_in: _Int64 = msgspec.field(default=-1, name="In msg nelems")
    elements_out: _Int64 = msgspec.field(default=-1, name="Out msg nelems")
    group_size: _Int64 = msgspec.field(default=-1, name="Group size")
    dtype: str = ""


M = TypeVar("M")
_NO_ARGS: Any = Args()
_MISSING: Any = None


class _Common(msgspec.Struct, Generic[M], gc=False):
    cat: Category = Category.OTHER
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: M = _MISSING
    dur: M = _MISSING
    args: Args = _NO_ARGS


class KinetoEvent(_Common[M], Generic[M], gc=False):
    """An event of any phase."""

    ph: str = ""


class _Complete(_Common[M], Generic[M], tag_field="ph", tag="X", gc=False):
    ph = "X"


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
AnyEvent = KinetoEvent[Any]


class Decoded(NamedTuple):
    events: list[AnyEvent]
    #: Whether the times are numbers and there are no `B`/`E` pairs. If not, times are `msgspec.Raw`.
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
    event: Any = KinetoEvent
    complete: Any = _Complete
    loose = event[msgspec.Raw]
    regular = functools.reduce(operator.or_, _SKIPPED, complete[_Micros] | _Metadata)
    return (
        msgspec.json.Decoder(list[regular]),  # type: ignore[valid-type]
        msgspec.json.Decoder(list[loose], strict=False),  # type: ignore[valid-type]
        msgspec.json.Decoder(loose, strict=False),
    )


def _salvage(raw: msgspec.Raw, decoder: msgspec.json.Decoder[Any]) -> AnyEvent:
    """Decodes an event without those of its fields that are of a type that makes no sense."""

    def attempt(value: object) -> AnyEvent | None:
        try:
            event: AnyEvent = decoder.decode(msgspec.json.encode(value))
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
    args = members(fields.pop("args", _NULL))
    if bytes(args.get("annotation", b"")).startswith((b"[", b"{")):
        args["annotation"] = bytes(args["annotation"]).decode()
    usable = {key: value for key, value in fields.items() if attempt({key: value})}
    usable["args"] = {key: value for key, value in args.items() if attempt({"args": {key: value}})}
    return attempt(usable) or KinetoEvent()


def nanoseconds(times: Sequence[Any], regular: bool) -> Ints:
    """Exact nanoseconds from the `ts` or `dur` values of decoded events."""
    if not regular:
        return ints(map(parse_time, times))
    micros = np.array(times, np.float64)  # None becomes NaN
    missing = np.isnan(micros)
    micros[missing] = 0
    whole = np.floor(micros)
    result: Ints = whole.astype(np.int64) * 1000 + np.rint((micros - whole) * 1000).astype(np.int64)
    result[missing] = NO_TIME
    return result


def parse_time(raw: msgspec.Raw | None) -> int:
    """Exact nanoseconds from microseconds written as a JSON number or string."""
    text = bytes(raw or b"").strip(b'"')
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
