"""The one home of all that we know about graphs: how to label them, their labels, and which ones a profile replayed."""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from graphlabel import _driver
from graphlabel._capture.recorder import AutogradSpan, Recorder
from graphlabel._core.state import ThreadState
from trace_tools.model import labelmap, markers

#: A `torch.cuda.CUDAGraph` or a `torch.accelerator.Graph`. We hold none alive.
TorchGraph = Any

# Nsight Systems 2025.3 keeps marks of megabytes whole, but NVTX promises nothing.
_MARK_LENGTH = 32_000


class CaptureOptions(NamedTuple):
    name: str | None = None
    meta: dict[str, Any] | None = None
    ops: bool = False
    #: The user called `capture()`, so the labels around it are meant for the graph.
    explicit: bool = False
    memory: bool = False


class CaptureInProgress(NamedTuple):
    recorder: Recorder
    options: CaptureOptions
    name: str
    #: Undoes all that the capture's start set up.
    cleanup: contextlib.ExitStack


class CapturedGraph:
    """The labels of one graph whose capture has ended."""

    def __init__(
        self, graph: labelmap.Graph, explicit: bool, autograd_spans: dict[ThreadState, list[AutogradSpan]]
    ) -> None:
        self.graph = graph
        self.explicit = explicit
        #: Kept for a backward pass that is captured later, in a graph of its own.
        self.autograd_spans = autograd_spans
        self._marks: list[str] = []

    def add_memory(self, memory: labelmap.CaptureMemory) -> None:
        """Two captures of the same code now differ, so each gets a key of its own."""
        self.graph = replace(self.graph, key=f"{self.graph.key}-{memory.order}", memory=memory)

    def note_executable(self, torch_graph: TorchGraph) -> None:
        """Adds the id under which the graph now runs, since each instantiation has a new one.

        With `keep_graph` it may not be instantiated yet, and before torch 2.9 we cannot ask.
        """
        driver = _driver.connect()
        if driver.has_ids and hasattr(torch_graph, "raw_cuda_graph_exec"):
            with contextlib.suppress(RuntimeError, _driver.DriverError):
                exec_id = driver.exec_id(torch_graph.raw_cuda_graph_exec())
                if exec_id not in self.graph.exec_ids:
                    self.graph, self._marks = replace(self.graph, exec_ids=(*self.graph.exec_ids, exec_id)), []

    def nvtx_marks(self) -> list[str]:
        """The texts that carry its label map into an NVTX tool's recording."""
        self._marks = self._marks or markers.map_marks(labelmap.pack([self.graph]), _MARK_LENGTH)
        return self._marks


class ReplayListener(NamedTuple):
    """Two functions to call with the graph around each replay. They may start and stop a profiler."""

    before: Callable[[TorchGraph], None]
    after: Callable[[TorchGraph], None]


class GraphRegistry:
    """A graph is first requested or covered by the default, then in progress, then captured until it is reset or freed.

    Anyone may read `default` and `listeners`; only the methods change anything.
    """

    def __init__(self) -> None:
        #: Applies to every capture that has no options of its own. Set by `install()`.
        self.default: CaptureOptions | None = None
        self.listeners: tuple[ReplayListener, ...] = ()
        self._requested: weakref.WeakKeyDictionary[TorchGraph, CaptureOptions] = weakref.WeakKeyDictionary()
        self._in_progress: weakref.WeakKeyDictionary[TorchGraph, CaptureInProgress] = weakref.WeakKeyDictionary()
        self._captured: weakref.WeakKeyDictionary[TorchGraph, CapturedGraph] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        #: The graphs that the current profile has replayed, in order. They stay even if the user frees them.
        self._profiled: dict[CapturedGraph, None] = {}
        self._last_profiled: tuple[labelmap.Graph, ...] = ()

    def set_default(self, options: CaptureOptions | None) -> None:
        self.default = options

    @contextlib.contextmanager
    def requesting(self, graph: TorchGraph, options: CaptureOptions) -> Iterator[None]:
        self._requested[graph] = options
        try:
            yield
        finally:
            self._requested.pop(graph, None)

    def options_for(self, graph: TorchGraph) -> CaptureOptions | None:
        """None if its capture is not to be labelled."""
        return self._requested.get(graph, self.default)

    def records_memory(self, options: CaptureOptions) -> bool:
        """A pool's figures are whole only with all of its graphs, so what is asked of the process holds for each."""
        by_default = self.default is not None and self.default.memory
        return options.memory or by_default or os.environ.get("GRAPHLABEL_MEMORY") == "1"

    def next_number(self) -> int:
        """For the name of a graph that was given none."""
        return next(self._numbers)

    def begin_capture(self, graph: TorchGraph, capture: CaptureInProgress) -> None:
        self._in_progress[graph] = capture

    def end_capture(self, graph: TorchGraph) -> CaptureInProgress | None:
        return self._in_progress.pop(graph, None)

    def keep(self, graph: TorchGraph, captured: CapturedGraph) -> None:
        self._captured[graph] = captured

    def labels_of(self, graph: TorchGraph) -> CapturedGraph | None:
        return self._captured.get(graph)

    def live(self) -> list[CapturedGraph]:
        return list(self._captured.values())

    def forget(self, graph: TorchGraph) -> None:
        self._captured.pop(graph, None)
        if (unfinished := self.end_capture(graph)) is not None:
            unfinished.cleanup.close()

    def add_listener(self, listener: ReplayListener) -> None:
        self.listeners += (listener,)

    def remove_listener(self, listener: ReplayListener) -> None:
        self.listeners = tuple(other for other in self.listeners if other is not listener)

    def note_profiled(self, captured: CapturedGraph) -> None:
        self._profiled[captured] = None

    def end_profile(self) -> tuple[labelmap.Graph, ...]:
        """The label map of the graphs that the profile replayed, and the memory of all the others that have it."""
        profiled, self._profiled = self._profiled, {}
        self._last_profiled = labelmap.pool(captured.graph for captured in list(profiled))
        others = [each.graph for each in self.live() if each.graph.memory is not None and each not in profiled]
        memory_alone = (
            labelmap.Graph(f"{each.key}-memory", each.name, (), (), (), memory=each.memory) for each in others
        )
        return (*self._last_profiled, *memory_alone)

    def label_map(self) -> tuple[labelmap.Graph, ...]:
        """The label map of the live graphs, and of those replayed in the current or the last profile."""
        for graph, captured in list(self._captured.items()):
            captured.note_executable(graph)
        graphs = [captured.graph for captured in (*self.live(), *self._profiled)]
        return labelmap.pool([*graphs, *self._last_profiled])

    def reset(self) -> None:
        """Forgets every graph. Names go on counting up, so that old and new graphs stay apart."""
        for graph in [*self._in_progress, *self._captured]:
            self.forget(graph)
        self._profiled, self._last_profiled = {}, ()


registry = GraphRegistry()
