"""Figures as people read them."""

from __future__ import annotations

from collections.abc import Sequence

NO_LABEL = "(no label)"


def duration(ns: float) -> str:
    """Three significant digits, as in `8.62 ms`."""
    if abs(ns) < 999.5:
        return f"{ns:.0f} ns" if ns else "0"
    scale, unit = (1e3, "µs") if abs(ns) < 999.5e3 else (1e6, "ms") if abs(ns) < 999.5e6 else (1e9, "s")
    value = ns / scale
    return f"{value:.{2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0}f} {unit}"


def durations_alike(one: float, other: float) -> tuple[str, str]:
    """In one unit where they are close, as in `2.60 ms` and `0.93 ms`, so that they compare at a glance."""
    unit = duration(max(one, other)).partition(" ")[2]
    scale = {"µs": 1e3, "ms": 1e6, "s": 1e9}.get(unit, 0)
    first, second = (f"{ns / scale:.2f} {unit}" if 0.1 * scale < ns < scale else duration(ns) for ns in (one, other))
    return first, second


def amount(count: float) -> str:
    """A count, which per step need not be whole: `1,024`, `12.5` or `0.25`."""
    return f"{count:,.0f}" if count >= 99.5 else f"{count:.3g}"


def share(part: float, whole: float, digits: int = 1) -> str:
    """Says 100% only of the whole, and 0% only of nothing."""
    if not part or not whole:
        return "0%"
    if part == whole:
        return "100%"
    percent, least = round(100 * part / whole, digits), 10.0**-digits
    if not percent:
        return f"<{least:g}%"
    return f">{100 - least:g}%" if percent == 100 and part < whole else f"{percent:.{digits}f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    """`a, b and c`"""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def memory_size(size: int) -> str:
    """Three significant digits in binary units, as torch gives memory: `76.0 MiB`."""
    value, unit = float(size), "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if value >= 999.5:
            value, unit = value / 1024, larger
    digits = 0 if unit == "B" or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:.{digits}f} {unit}" if size else "0"
