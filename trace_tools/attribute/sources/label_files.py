"""The files that `--labels` names, each taken for what its content is."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from trace_tools.model import labelmap
from trace_tools.model.labelmap import Graph
from trace_tools.model.trace import Trace
from trace_tools.read import foreign, read_trace
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath, TraceFile, opened

from ..timeline import implicit
from .mark_kernels import safe_pickle as plain_pickle
from .mark_kernels.marks import NodeMarks, from_pickle

_BOM = b"\xef\xbb\xbf"
_MAP = re.compile(rb'"format"\s*:\s*"graphlabel\.labels"')
_TRACE_KEY = re.compile(rb'"(?:traceEvents|schemaVersion|deviceProperties)"\s*:')
_MAP_KEY = re.compile(rb'"(?:format|graphs)"\s*:')
_LABEL_ENDINGS = re.compile(r"[^.].*\.(?:json|pftrace|perfetto-trace|pkl|pickle)(?:\.gz|\.zst)?")


@dataclass(frozen=True)
class LabelFiles:
    graphs: tuple[Graph, ...] = ()
    #: One per pickle of `mark_kernels`.
    marks: tuple[NodeMarks, ...] = ()
    #: Traces to borrow labels from, read with details.
    lenders: tuple[Trace, ...] = ()
    #: Whether ops stand in for modules, because the lenders have nothing else to give.
    ops_as_modules: bool = False


def load_label_files(paths: Sequence[StrPath]) -> LabelFiles:
    graphs: list[Graph] = []
    pickles, lenders = [], []
    for path in itertools.chain.from_iterable(map(_files, paths)):
        with opened(path) as file:
            head = file.head()
            if plain_pickle.accepts(head):
                pickles.append(from_pickle(_content(file, plain_pickle.MAX_BYTES), file.name))
            elif _is_map(head):
                graphs += labelmap.loads(_content(file, labelmap.MAX_BYTES).removeprefix(_BOM), file.name)
            else:
                trace = _read_lender(file)
                graphs += trace.graphs
                if all(graph.pinned for graph in trace.graphs):
                    lenders.append(trace)
    if only_ops := implicit.lend_only_ops(lenders):
        lenders = list(map(implicit.with_ops_as_modules, lenders))
    return LabelFiles(tuple(graph for graph in graphs if not graph.pinned), tuple(pickles), tuple(lenders), only_ops)


def _read_lender(file: TraceFile) -> Trace:
    try:
        return read_trace(file, details=True)
    except InputError as error:
        name, cause, remedy = error.args
        takes = "--labels takes a label map, a mark_kernels pickle, or a trace of an eager run or a capture"
        raise InputError(name, cause, takes if remedy == foreign.RECORD else f"{remedy}. {takes}") from None


def _files(path: StrPath) -> list[StrPath]:
    """A folder stands for the traces, maps and pickles directly in it. What else it holds is left alone."""
    if not os.path.isdir(path):
        return [path]
    try:
        names = sorted(filter(_LABEL_ENDINGS.fullmatch, os.listdir(path)))
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the folder's permissions") from None
    files = [file for name in names if os.path.isfile(file := os.path.join(path, name))]
    found: list[StrPath] = [file for file in files if _holds_labels(TraceFile(file, file).head())]
    if not found:
        cause = "this folder holds no trace, label map or mark_kernels pickle"
        raise InputError(path, cause, "Name the folder that holds the files themselves, or one of the files")
    return found


def _holds_labels(head: bytes) -> bool:
    if plain_pickle.accepts(head):
        return not re.search(rb"segments|device_traces", head[:256])
    if not head.removeprefix(_BOM).lstrip().startswith((b"{", b"[")):
        return bool(head) and foreign.recognise("", head) is None
    return bool(_MAP.search(head) or _TRACE_KEY.search(head) or re.search(rb'"(?:ph|exec_ids)"\s*:', head))


def _is_map(head: bytes) -> bool:
    """Also true of JSON that only looks like a map, for which the map's reader has the better message."""
    is_object = head.removeprefix(_BOM).lstrip().startswith(b"{")
    return is_object and bool(_MAP.search(head[:256]) or _MAP_KEY.search(head) and not _TRACE_KEY.search(head))


def pool(graphs: Iterable[Graph]) -> tuple[Graph, ...]:
    """The graphs, with those that differ only in their executables' ids made one."""
    by_key: dict[str, list[Graph]] = {}
    for graph in graphs:
        known = by_key.setdefault(graph.key, [])
        for index, other in enumerate(known):
            if msgspec.structs.replace(graph, exec_ids=other.exec_ids) == other:
                exec_ids = tuple(dict.fromkeys(other.exec_ids + graph.exec_ids))
                known[index] = msgspec.structs.replace(other, exec_ids=exec_ids)
                break
        else:
            known.append(graph)
    return tuple(graph for known in by_key.values() for graph in known)


def _content(file: TraceFile, limit: int) -> bytes:
    """Stops just past the limit."""
    content = bytearray()
    for block in file.blocks():
        content += block
        if len(content) > limit:
            break
    return bytes(content)
