"""The work on one file: read it, label each of its processes, and take from each what the caller wants."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from trace_tools.api.jobs.identity import Identity
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.label_files import LabelFiles
from trace_tools.attribute.load import label_processes
from trace_tools.attribute.options import Options
from trace_tools.read import open_trace
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, TraceFile, unchanged

Result = TypeVar("Result")
#: What a file gives: a result per process or, so that the other files go on, its error.
FileResults = list[tuple[Identity, Result]] | InputError


class NeedsFile(Generic[Result]):
    """Marks work that reads more from the trace's file. It is given the open file as its first argument."""

    def __init__(self, work: Callable[[TraceFile, LabelledTrace], Result]) -> None:
        self.work = work


class FileJob(Generic[Result]):
    """Call it with a file. It is pickled for worker processes, from which only results come back, never traces."""

    def __init__(
        self, label_files: LabelFiles, options: Options, work: Callable[[LabelledTrace], Result] | NeedsFile[Result]
    ) -> None:
        self.label_files, self.options, self.work = label_files, options, work

    def __call__(self, trace: str | TraceFile, progress: Progress | None = None) -> FileResults[Result]:
        try:
            with _open(trace, progress) as file, unchanged(file):
                processes = label_processes(file, self.label_files, self.options)
                work = partial(self.work.work, file) if isinstance(self.work, NeedsFile) else self.work
                return [(Identity.of(labelled.trace, file.name), work(labelled)) for labelled in processes]
        except InputError as error:
            return InputError(*error.args)  # a fresh one, whose traceback keeps no trace alive
        except MemoryError:
            return out_of_memory(trace if isinstance(trace, str) else trace.name)

    def under_name(self, path: str, name: str) -> FileResults[Result]:
        """Reads the file at `path`, but calls it `name` in results and errors, as the user did."""
        results = self(path)
        if isinstance(results, InputError):
            return InputError(name, results.cause, results.remedy) if results.subject == path else results
        return [(identity._replace(file=name), result) for identity, result in results]


def _open(trace: str | TraceFile, progress: Progress | None) -> contextlib.AbstractContextManager[TraceFile]:
    if isinstance(trace, TraceFile):
        return contextlib.nullcontext(TraceFile(trace.name, trace.path, progress))
    return open_trace(trace, progress)


def out_of_memory(file: str) -> InputError:
    return InputError(file, "there is not enough memory to read it", "Allow more, or record a shorter trace")


def died(file: str) -> InputError:
    return InputError(file, "the process that was reading it died", "Check that it has enough memory")
