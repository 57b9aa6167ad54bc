"""Kernel names as the PyTorch profiler spells them.

Nsight has a demangler of its own, which writes `f<(int)4>(T2)` where C++'s writes `f<4>(float*)`. With C++'s spelling,
one kernel has one name in both kinds of trace, and in label maps.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

_LIBRARY = "libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
#: The demangler recurses, and a longer name could overflow the stack. No compiler's kernel has one.
_LONGEST = 1 << 14


def demangle(mangled: str) -> str | None:
    """None if it is no mangled name, or this machine has no C++ library."""
    demangler = _demangler()
    return demangler(mangled) if demangler and mangled.startswith("_Z") and len(mangled) <= _LONGEST else None


@functools.cache
def _demangler() -> Callable[[str], str | None] | None:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return None
    cxa_demangle, free = library["__cxa_demangle"], library["free"]
    cxa_demangle.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def call(mangled: str) -> str | None:
        if not (text := cxa_demangle(mangled.encode(), None, None, None)):
            return None
        name = ctypes.string_at(text).decode(errors="replace")
        free(text)
        return name

    return call
