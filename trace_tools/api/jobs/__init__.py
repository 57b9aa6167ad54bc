"""Many files: one function measures each, in this process, in a pool or on a Dask cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trace_tools.analyse.measure import Measured
from trace_tools.model.warnings import TraceWarning, notices
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath

from .find import find_traces
from .job import Job


def measure_all(
    traces: StrPath | Sequence[StrPath],
    job: Job,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> list[Measured | TraceWarning]:
    """A result per file, or a warning that names it. Raises the first file's error if none can be used."""
    if jobs is not None and jobs < 1:
        raise InputError("jobs", f"{jobs} cannot be used", "Pass 1 or more")
    files = find_traces(traces, besides=job.labelling.labels)
    if "-" in files and (len(files) > 1 or scheduler):
        raise InputError("standard input", "other processes cannot read it", "Save it to a file, and pass that")
    if scheduler:
        from .cluster import on_cluster

        results = on_cluster(job, files, scheduler, progress)
    elif len(files) == 1:
        results = [job(files[0], progress)]
    else:
        from .pool import in_pool

        results = in_pool(job, files, jobs, progress)
    errors = [result for result in results if isinstance(result, InputError)]
    if len(errors) == len(results):
        raise errors[0]
    return [_left_out(result) if isinstance(result, InputError) else result for result in results]


def _left_out(error: InputError) -> TraceWarning:
    (notice,) = notices(Counter(unreadable_file=1))
    return replace(notice, message=f"{notice.message} {error}")
