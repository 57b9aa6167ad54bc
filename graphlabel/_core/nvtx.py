"""NVTX ranges in the domain `graphlabel`."""

from __future__ import annotations

import functools
from typing import Any

DOMAIN = "graphlabel"


@functools.cache
def domain() -> Any:
    """Our domain, or None where nothing would hear it. NVTX tools attach at the first call or never."""
    try:
        import nvtx
    except ImportError:  # It has wheels only for Linux.
        return None
    found = nvtx.get_domain(DOMAIN)
    return found if nvtx.enabled() and isinstance(found, nvtx.Domain) else None


def push(name: str) -> None:
    domain().push_range(domain().get_event_attributes(message=name.encode(errors="backslashreplace").decode()))


def pop() -> None:
    domain().pop_range()
