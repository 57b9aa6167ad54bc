"""The label map as a file. With GRAPHLABEL_SAVE=FILE, a program that cannot call `save_labels` keeps one up to date."""

from __future__ import annotations

import atexit
import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator

from graphlabel._api.profile import output_path
from graphlabel._capture.registry import CapturedGraph, TorchGraph, registry
from graphlabel._core.warnings import warn_fault, warn_once
from graphlabel._hooks import cuda_graph
from trace_tools.model import labelmap
from trace_tools.util.atomic import atomic_write
from trace_tools.util.errors import InputError


def write(path: str | os.PathLike[str], graphs: Iterable[labelmap.Graph]) -> None:
    with atomic_write(path) as file:
        file.write(labelmap.dumps(graphs))


class _LabelFile:
    """Written when a graph that it lacks is first replayed: servers are killed, so waiting for the exit will not do.

    Engines capture all their graphs before they replay any, so this is seldom more than once.
    """

    def __init__(self, template: str) -> None:
        self._template = os.path.abspath(template)
        #: Graphs that have been freed stay in the file.
        self._graphs: tuple[labelmap.Graph, ...] = ()
        self._saved: weakref.WeakKeyDictionary[CapturedGraph, labelmap.Graph] = weakref.WeakKeyDictionary()

    def after_replay(self, graph: TorchGraph) -> None:
        if (captured := registry.labels_of(graph)) is not None:
            with self._warning_on_failure():
                captured.note_executable(graph)
                self._save_if_new([captured])

    def at_exit(self) -> None:
        """A graph's memory is worth saving even if it is never replayed."""
        with self._warning_on_failure():
            self._save_if_new(each for each in registry.live() if each.graph.memory is not None)

    def _save_if_new(self, graphs: Iterable[CapturedGraph]) -> None:
        if any(self._saved.get(each) is not each.graph for each in graphs):
            self._graphs = labelmap.pool([*self._graphs, *registry.label_map()])
            self._saved.update({each: each.graph for each in registry.live()})
            write(output_path(self._template), self._graphs)

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            warn_once("labels_not_saved", f"GRAPHLABEL_SAVE: {str(error).rstrip('.')}")
        except Exception as error:
            warn_fault("the label map is not saved", error, "save")


_listening: list[contextlib.ExitStack] = []


def keep_current() -> None:
    """Begins to keep the file that GRAPHLABEL_SAVE names, if it names one."""
    if (template := os.environ.get("GRAPHLABEL_SAVE")) and not _listening:
        file = _LabelFile(template)
        stack = cuda_graph.listening(lambda _: None, file.after_replay)
        stack.callback(atexit.unregister, atexit.register(file.at_exit))
        _listening.append(stack)


def stop() -> None:
    while _listening:
        _listening.pop().close()
