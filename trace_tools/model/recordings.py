"""What several traces gave, each under the number of its rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from trace_tools.model.warnings import TraceWarning

Result = TypeVar("Result", covariant=True)
Other = TypeVar("Other")


@dataclass(frozen=True)
class Recording(Generic[Result]):
    """One process during one stretch of time: as a rule, one file."""

    rank: int
    file: str
    result: Result


@dataclass(frozen=True)
class Recordings(Generic[Result]):
    #: Sorted by rank. A rank that was recorded several times, as by a profiler's cycles, comes several times.
    counted: list[Recording[Result]]
    #: What was left out, and why.
    warnings: tuple[TraceWarning, ...]
    #: Whether to speak of ranks at all: there is more than one recording, or one beside a file that is unreadable.
    several: bool

    def map(self, change: Callable[[Result], Other]) -> Recordings[Other]:
        counted = [Recording(each.rank, each.file, change(each.result)) for each in self.counted]
        return Recordings(counted, self.warnings, self.several)
