"""The lines that we add to code that a compiler generates. They call into `launches`:

    _graphlabel_launch = _graphlabel_op(_graphlabel_firsts, 7, '[[["mlp", ...], ["up", ...]]]')
    extern_kernels.mm(buf0, arg1, out=buf1)
    _graphlabel_launch = _graphlabel_launch and _graphlabel_launch.leave()

7 is the launch's position in the code, and the text is its stamp. While nothing watches, the variable is None. If an
exception skips the last line, the label ends when the variable is dropped.
"""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from graphlabel._hooks.compile.stamps import StepPath

#: Raise it when the arguments of these calls change. Code in an earlier format may still be loaded from a file.
FORMAT = 3

#: Compile caches outlive a version of graphlabel, so generated code finds `launches` under a name that never moves.
STABLE_NAME = "graphlabel._compile"

#: The attribute of `launches` that holds the functions which this format calls.
FUNCTIONS = f"FORMAT_{FORMAT}"
#: A global of all code that has our lines. It holds `launches.FirstPositions`.
POSITIONS = "_graphlabel_firsts"
# Cached code may be loaded into a process that has no graphlabel, or an older one. The lines then do nothing.
HEADER = (
    f"{POSITIONS} = {{}}; _graphlabel_generated, _graphlabel_op, _graphlabel_piece, _graphlabel_buffer = "
    f"getattr(__import__('sys').modules.get({STABLE_NAME!r}), {FUNCTIONS!r}, [lambda *args: None] * 4)"
)
VARIABLE = "_graphlabel_launch"
LEAVE = f"{VARIABLE} = {VARIABLE} and {VARIABLE}.leave()"


@functools.cache
def cache_tag() -> str:
    """Part of every cache key, so that cached code has the labels which this version of graphlabel would write."""
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *(here.parent.parent / "_torch_private").glob("*.py")])
    sources.append(here.parent / "module_names.py")
    return "graphlabel-" + hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:10]


def enter_generated(position: int, paths: Sequence[StepPath], describe: str) -> str:
    """Before a kernel that the compiler wrote. `describe` is an expression for its op and buffers (`buffers`)."""
    return _enter("generated", position, json.dumps(paths), f", lambda: {describe}")


def enter_op(position: int, stamp: str) -> str:
    """Before a call of an op, which may launch any number of kernels, and call modules."""
    return _enter("op", position, stamp)


def enter_piece(position: int, table: str) -> str:
    """Before a call of a piece of a split graph (`pieces`)."""
    return _enter("piece", position, table)


def note_buffer(variable: str, is_new: bool, paths: Sequence[StepPath]) -> str:
    """After a buffer is allocated, or is taken over from a value that is no longer needed."""
    return f"_graphlabel_buffer({variable}, {is_new}, {json.dumps(paths)!r})"


def _enter(function: str, position: int, text: str, more: str = "") -> str:
    return f"{VARIABLE} = _graphlabel_{function}({POSITIONS}, {position}, {text!r}{more})"
