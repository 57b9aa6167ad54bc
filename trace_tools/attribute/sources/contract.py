"""What a label source is: something that can tell which label each event of a replay was captured in.

To add one, subclass `LabelSource` in a file of this folder, and list it in `SOURCES`.
"""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.match import Match
from trace_tools.attribute.timeline.implicit import ImplicitLabels
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.labelmap import Graph
from trace_tools.model.trace import Trace
from trace_tools.util.files import TraceFile

#: What a source makes of one file that `--labels` names. It must be picklable, as it is sent to worker processes.
Loaded = TypeVar("Loaded")


class TraceToLabel(NamedTuple):
    """The trace that is being labelled. A replay is known by its row in `launches`."""

    trace: Trace
    launches: Launches
    #: For each replay with a marker around its launch, the key of the graph that the marker names.
    markers: dict[int, str]
    options: Options


class Verdicts:
    """What one source makes of the replays that it was asked about."""

    def __init__(self, failures: dict[int, str] | None = None) -> None:
        self.matches: dict[int, Match] = {}
        #: For a replay that this source should have labelled and could not: the code of the warning that says why.
        #: It is shown only if no later source labels that replay.
        self.failures = failures or {}
        #: Warnings that are shown in any case, by code.
        self.warnings: Counter[str] = Counter()
        #: Graphs that an annotated copy must carry, besides the stored graphs of `matches`.
        self.graphs: tuple[Graph, ...] = ()
        #: Names of labels that `--hide` may have kept out of those graphs.
        self.names_considered: set[str] = set()


class LabelSource(abc.ABC, Generic[Loaded]):
    """A source with no files of its own needs only `label`."""

    #: How the names of its files end, compression aside. Only such files are looked at in a folder.
    endings: tuple[str, ...] = ()
    #: Whether it is asked about replays that were recorded as one event, as Nsight Systems does by default.
    labels_whole_graphs = False

    def accepts(self, head: bytes) -> bool:
        """Whether a file that begins with `head` is meant for this source. If it is faulty, `load` says how."""
        return False

    def accepts_in_folder(self, head: bytes) -> bool:
        """The same for a file that the user did not name, and that is left alone if in doubt."""
        return self.accepts(head)

    def load(self, file: TraceFile) -> Loaded:
        raise NotImplementedError

    def take_from_trace(self, trace: Trace) -> Loaded | None:
        """A file that no source accepts is read as a trace, and offered to each source."""
        return None

    def implicit_labels(self, loaded: Sequence[Loaded]) -> ImplicitLabels:
        """What must count as a label in the trace's eager work too, so that it compares with its replays."""
        return ImplicitLabels.NONE

    @abc.abstractmethod
    def label(self, subject: TraceToLabel, loaded: Sequence[Loaded], replays: Sequence[int]) -> Verdicts:
        """`replays` are those that no earlier source has labelled. There may be none."""


def read_up_to(file: TraceFile, limit: int) -> bytes:
    """The file's content. It stops just past the limit, so that the caller can refuse it quickly."""
    content = bytearray()
    for block in file.blocks():
        content += block
        if len(content) > limit:
            break
    return bytes(content)
