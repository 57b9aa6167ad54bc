"""The first half of every command: from what the user passed to a labelled trace."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trace_tools.attribute import LabelledTrace, attribute
from trace_tools.attribute.label_files import LabelFiles, load_label_files
from trace_tools.attribute.options import Backward, Options
from trace_tools.read import open_trace, read_traces
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath, TraceFile

__all__ = ["LabelFiles", "Labelling", "label_processes", "load", "load_label_files"]


class Labelling(NamedTuple):
    """How to label a trace: the options that all commands share. Small, and safe to send to another process."""

    labels: tuple[str, ...] = ()
    options: Options = Options()

    @staticmethod
    def of(
        labels: StrPath | Sequence[StrPath] | None = None,
        hide: str | Sequence[str] = (),
        backward: Backward = "forward",
        modules: bool | None = None,
        engine_steps: bool = True,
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
    file: TraceFile, label_files: LabelFiles, options: Options, *, positions: bool = False
) -> Iterator[LabelledTrace]:
    """Each process in the file, labelled when it is asked for. The file is read once."""
    for trace in read_traces(file, positions=positions, nvtx_domains=options.nvtx_domains):
        yield attribute(trace, label_files, options)


@contextlib.contextmanager
def load(
    trace: StrPath,
    labelling: Labelling,
    progress: Progress | None = None,
    *,
    positions: bool = False,
) -> Iterator[tuple[TraceFile, LabelledTrace]]:
    """For a file of one process. Inside the block, the file can be read again, even if it is standard input."""
    label_files = labelling.load_files()
    with open_trace(trace, progress) as file:
        yield file, next(label_processes(file, label_files, labelling.options, positions=positions))
