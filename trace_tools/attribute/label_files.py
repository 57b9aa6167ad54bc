"""The files that `--labels` names. Each is read once, and offered to each label source."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from trace_tools.attribute.sources import SOURCES
from trace_tools.attribute.timeline.implicit import ImplicitLabels
from trace_tools.model.trace import Role, Trace
from trace_tools.read import ENDINGS, foreign, is_trace, open_trace, read_traces
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath, TraceFile, unchanged

_TAKES = "--labels takes a label map, a mark_kernels pickle, or a trace of an eager run or a capture"
_IN_A_JSON_TRACE = re.compile(rb'"(?:traceEvents|schemaVersion|deviceProperties|ph)"\s*:')


class LabelFiles(NamedTuple):
    """Safe to send to another process."""

    #: For each of `SOURCES`, what it made of each of its files.
    loaded: tuple[tuple[Any, ...], ...]
    implicit: ImplicitLabels
    #: Of the traces among them: whether any has `nn.Module` events, and the names of their NVTX domains.
    has_modules: bool = False
    nvtx_domains: tuple[str, ...] = ()
    were_given: bool = False


def load_label_files(paths: Sequence[StrPath], nvtx_domains: tuple[str, ...] = ()) -> LabelFiles:
    loaded: list[list[Any]] = [[] for _ in SOURCES]
    has_modules = False
    domains_found: list[str] = []
    for path in paths:
        for member in _files_in(path) if os.path.isdir(path) else [path]:
            with open_trace(member) as file, unchanged(file):
                for trace in _offer(file, loaded, nvtx_domains):
                    has_modules |= len(trace.cpu[Role.MODULE]) > 0
                    domains_found += trace.nvtx_domains
    implicit = max(source.implicit_labels(own) for source, own in zip(SOURCES, loaded, strict=True))
    return LabelFiles(tuple(map(tuple, loaded)), implicit, has_modules, tuple(domains_found), bool(paths))


def _offer(file: TraceFile, loaded: list[list[Any]], nvtx_domains: tuple[str, ...]) -> Sequence[Trace]:
    """Adds to `loaded` what each source makes of the file. Returns the traces that the file holds, if any."""
    head = file.head()
    for source, own in zip(SOURCES, loaded, strict=True):
        if source.accepts(head):
            own.append(source.load(file))
            return ()
    traces = _read(file, nvtx_domains)
    for trace in traces:
        for source, own in zip(SOURCES, loaded, strict=True):
            if (taken := source.take_from_trace(trace)) is not None:
                own.append(taken)
    return traces


def _read(file: TraceFile, nvtx_domains: tuple[str, ...]) -> Sequence[Trace]:
    try:
        return read_traces(file, nvtx_domains=nvtx_domains)
    except InputError as error:
        remedy = _TAKES if error.remedy == foreign.RECORD else f"{error.remedy}. {_TAKES}"
        raise InputError(error.subject, error.cause, remedy) from None


def _files_in(folder: StrPath) -> list[StrPath]:
    """A folder stands for the traces and label files directly in it. What else it holds is left alone."""
    own_endings = [ending + packed for s in SOURCES for ending in s.endings for packed in ("", ".gz", ".zst")]
    try:
        names = sorted(n for n in os.listdir(folder) if n.endswith((*ENDINGS, *own_endings)) and not n.startswith("."))
    except OSError as error:
        raise InputError(folder, f"cannot be read ({error.strerror})", "Check the folder's permissions") from None
    paths = filter(os.path.isfile, (os.path.join(folder, name) for name in names))
    found: list[StrPath] = [path for path in paths if _holds_labels(TraceFile(path, path).head())]
    if not found:
        cause = "this folder holds no trace, label map or mark_kernels pickle"
        raise InputError(folder, cause, "Name the folder that holds the files themselves, or one of the files")
    return found


def _holds_labels(head: bytes) -> bool:
    if source := next((source for source in SOURCES if source.accepts(head)), None):
        return source.accepts_in_folder(head)
    if re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", head):
        return _IN_A_JSON_TRACE.search(head) is not None
    return is_trace(head)
