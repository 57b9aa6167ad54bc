"""Reads a pickle of plain data without Python's unpickler, so that nothing in the file can be imported or called."""

from __future__ import annotations

import pickletools
import re
import warnings
from typing import Any

from trace_tools.util.errors import InputError

MAX_BYTES = 64 << 20
#: One instruction makes at most one small object, so this bounds memory and time.
MAX_INSTRUCTIONS = 2_000_000
_MAX_KEY = 4096

REMEDY = "Write it with pickle.dump(dict(get_kernel_annotations()), file), with only strings and numbers in the labels"

_SCALAR = re.compile(r"(BIN)?INT\d?|LONG\d?|(BIN)?FLOAT|(SHORT_)?(BIN)?(UNICODE|STRING|BYTES)8?")
_SCALARS = frozenset(opcode.name for opcode in pickletools.opcodes if _SCALAR.fullmatch(opcode.name))
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": list}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# torch keeps its annotations in a defaultdict(list). These names only stand for a dict: nothing is looked up.
_DICT_CLASSES = ("collections.defaultdict", "collections.OrderedDict")
_LIST_CLASSES = ("builtins.list", "__builtin__.list")
_DICT_CLASS = object()


def accepts(head: bytes) -> bool:
    """Protocols 2 to 5 begin with their number, and the older ones with a dict."""
    return re.match(rb"\x80[\x02-\x05]|\(dp\d|\}q\0|ccollections\n", head) is not None


def loads(data: bytes, origin: str) -> object:
    """Tuples and sets come back as lists. Containers may be shared or hold themselves, so never walk them blindly."""
    if len(data) > MAX_BYTES:
        raise InputError(origin, "the pickle is over the limit of 64 MB", "Save the labels of fewer graphs")
    machine = _Machine(origin)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of bad escapes in strings
            for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
                if count == MAX_INSTRUCTIONS:
                    cause = f"the pickle is over the limit of {MAX_INSTRUCTIONS:,} items"
                    raise InputError(origin, cause, "Save the labels of fewer graphs")
                machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise InputError(origin, "the pickle is damaged", REMEDY) from None


class _Machine:
    def __init__(self, origin: str) -> None:
        self.stack: list[Any] = []
        self._origin = origin
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        if isinstance(argument, int) and argument.bit_length() > 64:  # larger ones can be made to share a hash
            raise self._not_plain("an integer of over 64 bits")
        if name in _SCALARS:
            stack.append(argument)
        elif name in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif name in _EMPTY:
            stack.append(_EMPTY[name]())
        elif name in _TUPLES:
            stack.append(self._pop(_TUPLES[name]))
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._pop(1 if name == "APPEND" else None)
            stack[-1].extend(items)
        elif name in ("DICT", "SETITEM", "SETITEMS"):
            items = self._pop(2 if name == "SETITEM" else None)
            if name == "DICT":
                stack.append({})
            if any(isinstance(key, str | bytes) and len(key) > _MAX_KEY for key in items[::2]):
                raise self._not_plain(f"a key of over {_MAX_KEY} characters")
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name == "MARK":
            self._marks.append(len(stack))
        elif name in ("LIST", "TUPLE", "FROZENSET"):
            stack.append(self._pop(None))
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in ("GLOBAL", "INST", "STACK_GLOBAL"):
            stack.append(self._stand_in(".".join(argument.split(" ") if argument else self._pop(2))))
        elif name == "REDUCE" and self._pop(2)[0] is _DICT_CLASS:
            stack.append({})
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise self._not_plain(f"the instruction {name}")

    def _pop(self, count: int | None) -> list[Any]:
        """The top `count` items, or all down to the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if not 0 <= start <= len(self.stack):
            raise ValueError
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _stand_in(self, name: str) -> object:
        if name not in _DICT_CLASSES + _LIST_CLASSES:
            raise self._not_plain(f"the Python object {name[:80]!r}")
        return _DICT_CLASS if name in _DICT_CLASSES else None

    def _not_plain(self, what: str) -> InputError:
        return InputError(self._origin, f"the pickle holds {what}, and only plain data is read", REMEDY)
