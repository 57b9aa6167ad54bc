"""The line of the user's code that an FX node was traced from, in a form that a compile cache may keep.

A file and a line number would go stale in the cache as soon as code moved, or, as a part of the cache's key, make every
edit compile again. So a stamp holds only the function, and which of its lines with code it was:

    Step("my_model:Mlp.forward", None, "line", 2)       # The third such line, counting the one with `def`.

Adding a comment above that line, or moving the file, leaves the step as it is. The file and the line number are looked
up when a kernel is captured, in the code that this process has loaded.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from graphlabel._hooks.compile.stamps import Step
from graphlabel._torch_private import compiler
from trace_tools.model.op_info import is_users_code

#: Dynamo names the rest of a function, after a graph break, by the line of the break.
_LINE_IN_A_NAME = re.compile(r"_at_\d+")


class _FunctionLines(NamedTuple):
    file: str
    #: Those that have code, in rising order.
    lines: tuple[int, ...]


#: The functions that Dynamo has traced in this process, by the names that their steps have.
_traced: dict[str, _FunctionLines] = {}


def being_traced(output: Any) -> list[Step]:
    """A step for the innermost line of the user's code that Dynamo is at, or none."""
    for code, module, line in compiler.traced_frames(output):
        if is_users_code(module):
            name, function = _registered(module, code, code.co_filename)
            return [Step(name, None, "line", function.lines.index(line))] if line in function.lines else []
    return []


def file_and_line(step: Step) -> str | None:
    function = _traced.get(step.name) or _loaded(step.name)
    if function is None or step.call >= len(function.lines):
        return None
    return f"{function.file}:{function.lines[step.call]}"


@functools.lru_cache(maxsize=1024)
def _registered(module: str, code: CodeType, file: str) -> tuple[str, _FunctionLines]:
    """The function's name in stamps. `file` is for the cache, as code objects of two files can be equal.

    Two functions can have one name, as lambdas do, or a cell of a notebook that is run again. The later gets a mark.
    """
    name, function = f"{module}:{_name_of(code)}", _lines_of(code)
    while _traced.setdefault(name, function) != function:
        name += "'"
    return name, function


def _name_of(code: CodeType) -> str:
    return _LINE_IN_A_NAME.sub("", getattr(code, "co_qualname", code.co_name))  # Python 3.10 has only the short name.


def _lines_of(code: CodeType) -> _FunctionLines:
    lines = {code.co_firstlineno, *(line for _, _, line in code.co_lines() if line is not None)}
    return _FunctionLines(code.co_filename, tuple(sorted(lines)))


@functools.cache
def _loaded(name: str) -> _FunctionLines | None:
    """For code that was loaded whole, with no tracing, as from vLLM's cache. None unless just one function fits."""
    module, _, wanted = name.partition(":")
    found = {_lines_of(code) for code in _code_in(sys.modules.get(module), module) if _name_of(code) == wanted}
    return found.pop() if len(found) == 1 else None


def _code_in(holder: object, module: str, depth: int = 3) -> Iterator[CodeType]:
    """Of the functions that a module defines: at its top, in its classes, and inside those functions."""
    for value in list(getattr(holder, "__dict__", {}).values()):
        # Not `isinstance`, which would wake a lazy object.
        kind = type(value)
        if issubclass(kind, type) and value.__module__ == module and depth:
            yield from _code_in(value, module, depth - 1)
        elif kind in (staticmethod, classmethod, property, FunctionType):
            function = inspect.unwrap(value.fget if kind is property else value)
            if inspect.isfunction(function) and function.__globals__.get("__name__") == module:
                yield from _with_inner_code(function.__code__)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
