"""`graphlabel.events`."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from trace_tools.analyse.choices import NumbersLike
from trace_tools.analyse.event_rows import Rows, event_rows, with_rank
from trace_tools.analyse.options import MeasureOptions
from trace_tools.api.jobs import for_each_process
from trace_tools.api.request import Request
from trace_tools.attribute import LabelledTrace, without_effect_in_all
from trace_tools.attribute.options import Backward
from trace_tools.model.warnings import TraceWarning, notices
from trace_tools.render.events import WRITERS, events_frame
from trace_tools.util.atomic import atomic_write, refuse_existing
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath

if TYPE_CHECKING:
    import pandas

_INSTALL = "pip install 'graphlabel[pandas]'"


class EventNotes(NamedTuple):
    """What there is to say about a table of events, and no column for."""

    warnings: tuple[TraceWarning, ...]
    #: What a trace that no GPU recorded says of itself.
    simulated: str | None
    options_without_effect: tuple[str, ...]


def events(
    traces: StrPath | Sequence[StrPath],
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    hide: str | Sequence[str] = (),
    backward: Backward = "forward",
    modules: bool | None = None,
    nvtx_domains: str | Sequence[str] = (),
    engine_steps: bool = True,
    repeats: bool = False,
    graph: str | Sequence[str] = (),
    steps: NumbersLike | None = None,
    replays: NumbersLike | None = None,
    device: NumbersLike | None = None,
    step_label: str | None = None,
    fold: bool = False,
    category: str | Sequence[str] = (),
    jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> pandas.DataFrame:
    """A pandas DataFrame with one row per GPU event, by rank and then by start. What is unknown is null.

    The arguments are those of `summarize`. The frame's `attrs` has the `warnings`, and as `simulated` what a trace
    that no GPU recorded says of itself.

    Raises `InputError` for an option that cannot be used, or if no file can.
    """
    keywords = dict(locals())
    if not importlib.util.find_spec("pandas"):
        raise ImportError(f"events() needs pandas: {_INSTALL}")
    with _read(traces, keywords) as (pieces, notes):
        frame = events_frame(pieces)
    warnings = [{"code": each.code, "count": each.count, "message": each.message} for each in notes.warnings]
    frame.attrs = {"warnings": warnings, "simulated": notes.simulated}
    return frame


def write_events(traces: Sequence[StrPath], output: StrPath, force: bool, keywords: Mapping[str, Any]) -> EventNotes:
    """`keywords` are those of `events`. The file is written whole or not at all."""
    ending = os.path.splitext(output)[1].lower()
    if ending not in WRITERS:
        raise InputError(output, "its ending names no format", f"End it with {' or '.join(WRITERS)}")
    if ending == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise InputError(output, "writing Parquet needs pyarrow", f"Run {_INSTALL}, or write a .csv file")
    if not force:
        refuse_existing(output)
    with atomic_write(output) as file, _read(traces, keywords) as (pieces, notes):
        WRITERS[ending](pieces, file)
    return notes


class _SavedRows(NamedTuple):
    """The rows of one process wait in a temporary file, so that memory holds one trace at a time and one piece."""

    path: str
    warnings: Counter[str]
    simulated: str
    options_without_effect: tuple[str, ...]


def _save(labelled: LabelledTrace, options: MeasureOptions, folder: str) -> _SavedRows:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        for rows in event_rows(labelled, options):
            pickle.dump(rows, file)
    return _SavedRows(file.name, labelled.warnings, labelled.trace.note, labelled.options_without_effect)


def _load(path: str) -> Iterator[Rows]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


@contextlib.contextmanager
def _read(
    traces: StrPath | Sequence[StrPath], keywords: Mapping[str, Any]
) -> Iterator[tuple[Iterator[Rows], EventNotes]]:
    request = Request.of(keywords)
    with tempfile.TemporaryDirectory(prefix="graphlabel-") as folder:
        save = partial(_save, options=request.measure, folder=folder)
        found = for_each_process(traces, request.labelling, save, jobs=keywords["jobs"], progress=keywords["progress"])
        saved = [each.result for each in found.counted]
        notes = EventNotes(
            (*found.warnings, *notices(sum((each.warnings for each in saved), Counter()))),
            next((each.simulated for each in saved if each.simulated), None),
            without_effect_in_all([each.options_without_effect for each in saved]),
        )
        pieces = ((each.rank, rows) for each in found.counted for rows in _load(each.result.path))
        yield (with_rank(rows, rank) if found.several else rows for rank, rows in pieces), notes
