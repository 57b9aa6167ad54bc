"""The first half of every command: from what the user passed to a labelled trace."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..util.errors import InputError
from ..util.files import Progress, StrPath, TraceFile, opened
from . import LabelledTrace, attribute
from .options import Backward, Options
from .sources.label_files import load_label_files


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
    ) -> Labelling:
        if backward not in ("forward", "launch"):
            raise InputError("backward", f"{backward!r} is not a choice", "Pass 'forward' or 'launch'")
        paths = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
        patterns = (hide,) if isinstance(hide, str) else tuple(hide)
        options = Options(patterns, backward, modules, engine_steps, repeats)
        return Labelling(tuple(os.fspath(path) for path in paths), options)


@contextlib.contextmanager
def load(
    trace: StrPath,
    labelling: Labelling,
    progress: Progress | None = None,
    *,
    positions: bool = False,
    details: bool = False,
) -> Iterator[tuple[TraceFile, LabelledTrace]]:
    """Inside the block, the file can be read again, even if it is standard input."""
    label_files = load_label_files(labelling.labels)
    with opened(trace, progress) as file:
        yield file, attribute(file, label_files, labelling.options, positions=positions, details=details)
