"""What a label source has to work with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trace_tools.model.trace import Trace
from trace_tools.util.files import TraceFile

from ..options import Options
from ..timeline.launches import Launches
from .label_files import LabelFiles
from .match import Match


@dataclass(frozen=True)
class Evidence:
    file: TraceFile
    trace: Trace
    launches: Launches
    #: The key in the replay marker around a launch, by launch.
    markers: dict[int, str]
    label_files: LabelFiles
    options: Options
    #: Sources add to these.
    warnings: Counter[str]


#: Given the launches of the replays that have no labels yet, gives a match for each one that it can label.
LabelSource = Callable[[Evidence, Sequence[int]], dict[int, Match]]
