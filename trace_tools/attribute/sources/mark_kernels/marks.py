"""The labels that PyTorch's `mark_kernels` gives a node, in each of the forms that torch writes them in."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import msgspec

from trace_tools.attribute.sources.mark_kernels import safe_pickle
from trace_tools.model.labelmap import MAX_DEPTH
from trace_tools.model.trace import Annotation
from trace_tools.util.errors import InputError

#: A label that was given as a string is under "str" in torch 2.12 and 2.13, and under "name" since.
_NAME_KEYS = ("name", "str")
_PHASE_KEY = "autograd_phase"
_MAX_FIELDS = 64
_MAX_TEXT = 4096


class Region(NamedTuple):
    name: str
    meta: dict[str, Any] | None = None


class Mark(NamedTuple):
    #: Outermost first. torch merges nested regions into the innermost, so there is seldom more than one.
    regions: tuple[Region, ...] = ()
    backward: bool = False


#: By graph id, then by the node's id within the graph.
NodeMarks = dict[int, dict[int, Mark]]


def from_args(args: Annotation, spread: bool, origin: str) -> Mark:
    """With `spread`, the args themselves may be the fields of the label."""
    if spread and args.name:
        return Mark((Region(args.name),), args.autograd_phase == "backward")
    value: object = args.annotation
    if args.annotation.startswith(("[", "{")):
        try:
            value = msgspec.json.decode(args.annotation)
        except (ValueError, RecursionError):
            value = args.annotation
    mark = _Reader(origin).mark(value)
    return mark._replace(backward=mark.backward or args.autograd_phase == "backward")


def from_pickle(data: bytes, origin: str) -> NodeMarks:
    content = safe_pickle.loads(data, origin)
    if not isinstance(content, dict) or not all(type(key) is int for key in content):
        cause = "this pickle does not map graph node ids to labels, as that of mark_kernels does"
        raise InputError(origin, cause, safe_pickle.REMEDY)
    reader = _Reader(origin)
    marks: NodeMarks = {}
    for node, value in content.items():
        marks.setdefault(node >> 32, {})[node & 0xFFFFFFFF] = reader.mark(value)
    return marks


class _Reader:
    """Reads each object once, however many nodes share it."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._marks: dict[int, Mark] = {}

    def mark(self, value: object) -> Mark:
        if id(value) not in self._marks:
            self._marks[id(value)] = self._of_list(value) if isinstance(value, list) else self._of_item(value)
        return self._marks[id(value)]

    def _of_list(self, items: list[object]) -> Mark:
        if len(items) > MAX_DEPTH:
            cause = f"its labels are nested over the limit of {MAX_DEPTH} deep"
            raise InputError(self._origin, cause, "Nest fewer mark_kernels regions")
        marks = [self.mark(item) for item in items if not isinstance(item, list)]
        return Mark(tuple(region for mark in marks for region in mark.regions), any(mark.backward for mark in marks))

    def _of_item(self, item: object) -> Mark:
        fields = item if isinstance(item, dict) else {"name": item}
        backward = fields.get(_PHASE_KEY) == "backward"
        key = next((k for k in _NAME_KEYS if isinstance(fields.get(k), str | int | float) and fields[k] != ""), None)
        if key is None:
            return Mark((), backward)
        if len(name := str(fields[key])) > _MAX_TEXT:
            cause = f"a label of mark_kernels is over the limit of {_MAX_TEXT:,} characters"
            raise InputError(self._origin, cause, "Give the region a shorter name")
        others = [(k, v) for k, v in fields.items() if k not in (key, _PHASE_KEY) and _is_short(k) and _is_short(v)]
        meta = {_text(str(k)): _text(v) if isinstance(v, str) else v for k, v in others[:_MAX_FIELDS]}
        return Mark((Region(_text(name), meta or None),), backward)


def _is_short(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _MAX_TEXT
    return isinstance(value, int) and value.bit_length() < 64 or isinstance(value, float) and math.isfinite(value)


def _text(text: str) -> str:
    """A pickle may hold lone surrogates, which no output could."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
