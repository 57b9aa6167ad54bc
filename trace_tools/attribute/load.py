"""The first half of every command: from what the user passed to a labelled trace. Files are read only here."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trace_tools.attribute import LabelledTrace, attribute
from trace_tools.attribute.label_files import LabelFiles, load_label_files
from trace_tools.attribute.options import Backward, Options
from trace_tools.attribute.sources.contract import NeedsDetails
from trace_tools.attribute.timeline.implicit import ImplicitLabels
from trace_tools.read import open_trace, read_traces
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath, TraceFile

__all__ = ["LabelFiles", "Labelling", "label_processes", "load", "load_label_files"]


@dataclass(frozen=True)
class Labelling:
    """How to label a trace: the options that all commands share. Small, and safe to send to another process."""

    labels: tuple[str, ...] = ()
    options: Options = Options()

    @staticmethod
    def of(
        labels: StrPath | Sequence[StrPath] | None = None,
        hide: str | Sequence[str] = (),
        backward: Backward = "forward",
        modules: bool | None = None,
        engine_steps: bool = False,
        repeats: bool = False,
        step_label: str | None = None,
        nvtx_domains: str | Sequence[str] = (),
        auto: bool = False,
    ) -> Labelling:
        if backward not in ("forward", "launch"):
            raise InputError("backward", f"{backward!r} is not a choice", "Pass 'forward' or 'launch'")
        paths = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
        options = Options(
            hide=_several(hide),
            backward=backward,
            modules=modules,
            engine_steps=engine_steps,
            repeats=repeats,
            auto=auto,
            step_label=step_label,
            nvtx_domains=_several(nvtx_domains),
        )
        return Labelling(tuple(os.fspath(path) for path in paths), options)

    def load_files(self) -> LabelFiles:
        """Call it once per command: a pipe can be read only once."""
        return load_label_files(self.labels, self.options.nvtx_domains)


def _several(patterns: str | Sequence[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def label_processes(
    file: TraceFile, label_files: LabelFiles, options: Options, *, positions: bool = False, details: bool = False
) -> Iterator[LabelledTrace]:
    """Each process in the file, labelled when it is asked for.

    Ops and Python frames are most of a trace and seldom needed, so they are skipped unless `details` is set. Two kinds
    of trace turn out to need them: one that holds its own capture, and an annotated copy in which ops stand in for
    modules. Those are read once more, as keeping the details just in case would cost every other trace time and memory.
    A pipe has been copied to a file by then. Call this inside `unchanged`, in case the file is replaced meanwhile.
    """
    read = functools.partial(read_traces, file, positions=positions, nvtx_domains=options.nvtx_domains)
    traces = read(details=details or label_files.implicit is ImplicitLabels.OPS)
    for number in range(len(traces)):
        try:
            labelled = attribute(traces[number], label_files, options)
        except NeedsDetails:
            traces = read(details=True)
            labelled = attribute(traces[number], label_files, options)
        yield labelled


@contextlib.contextmanager
def load(
    trace: StrPath,
    labelling: Labelling,
    progress: Progress | None = None,
    *,
    positions: bool = False,
    details: bool = False,
) -> Iterator[tuple[TraceFile, LabelledTrace]]:
    """For a file of one process. Inside the block, the file can be read again, even if it is standard input."""
    label_files = labelling.load_files()
    with open_trace(trace, progress) as file:
        yield file, next(label_processes(file, label_files, labelling.options, positions=positions, details=details))
