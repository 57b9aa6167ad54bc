"""Warnings. Each kind of loss has a code, a count and an explanation. The codes are public: see the reference."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from trace_tools.model.warnings import figures, files, labels, reading, run, steps

#: code -> (what is counted, what happened to those and what to do about it)
KINDS: dict[str, tuple[str, str]] = reading.KINDS | labels.KINDS | run.KINDS | figures.KINDS | files.KINDS | steps.KINDS


@dataclass(frozen=True)
class TraceWarning:
    code: str
    count: int
    message: str


def notices(counts: Counter[str]) -> tuple[TraceWarning, ...]:
    """The warnings for `counts`, in the order of `KINDS`."""
    return tuple(
        TraceWarning(code, count, f"{count:,} {unit}{'' if count == 1 else 's'} {text}")
        for code, (unit, text) in KINDS.items()
        if (count := int(counts[code]))
    )
