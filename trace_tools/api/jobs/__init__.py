"""Many traces: one function runs on each, in this process, in a pool or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trace_tools.api.jobs.file_job import FileJob, FileResults, NeedsFile, Result
from trace_tools.api.jobs.find import find_traces
from trace_tools.api.jobs.identity import Identity
from trace_tools.api.jobs.numbering import number_ranks
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.label_files import LabelFiles
from trace_tools.attribute.load import Labelling
from trace_tools.model.recordings import Recordings
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath, TraceFile


def for_each_process(
    traces: StrPath | Sequence[StrPath] | TraceFile,
    labelling: Labelling,
    work: Callable[[LabelledTrace], Result] | NeedsFile[Result],
    *,
    label_files: LabelFiles | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Recordings[Result]:
    """What `work` gives for each process of each trace, under its rank. Raises if no file can be used.

    `work` and its result must be picklable. A caller that comes several times passes the
    `label_files` that it has loaded, since a pipe can be read only once.
    """
    if jobs is not None and jobs < 1:
        raise InputError("jobs", f"{jobs} cannot be used", "Pass 1 or more")
    files = [] if isinstance(traces, TraceFile) else find_traces(traces, besides=labelling.labels)
    if "-" in files and (len(files) > 1 or scheduler):
        raise InputError("standard input", "other processes cannot read it", "Save it to a file, and pass that")
    job = FileJob(label_files or labelling.load_files(), labelling.options, work)
    per_file = [job(traces, progress)] if isinstance(traces, TraceFile) else _run(job, files, jobs, scheduler, progress)
    found: list[tuple[Identity, Result] | InputError] = []
    for results in per_file:
        found += [results] if isinstance(results, InputError) else results
    return number_ranks(found)


def _run(
    job: FileJob[Result], files: list[str], jobs: int | None, scheduler: str | None, progress: Progress | None
) -> list[FileResults[Result]]:
    if scheduler:
        from trace_tools.api.jobs.workers import on_cluster

        return on_cluster(job, files, scheduler, progress)
    if len(files) == 1:
        return [job(files[0], progress)]
    from trace_tools.api.jobs.workers import in_pool

    return in_pool(job, files, jobs, progress)
