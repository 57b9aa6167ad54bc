"""Measures files in a pool of processes on this machine."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from trace_tools.util.files import Progress

from .job import Job, Result, died

# A spawned process runs the caller's script again, which for a training script would be a disaster. A forked one
# also starts with its imports done.
_CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def in_pool(job: Job, files: Sequence[str], jobs: int | None, progress: Progress | None) -> list[Result]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    workers = min(jobs or cores, len(files))
    results: dict[str, Result] = {}
    for file, result in ((file, job(file)) for file in files) if workers == 1 else _surviving(job, files, workers):
        results[file] = result
        if progress:
            progress(len(results), len(files))
    return [results[file] for file in files]


def _surviving(job: Job, files: Sequence[str], workers: int) -> Iterator[tuple[str, Result]]:
    """One death ends a whole pool. The files that were left then run one at a time, with all the memory each."""
    left = dict.fromkeys(files)
    for file, result in _until_death(job, files, workers):
        del left[file]
        yield file, result
    for file in left:
        yield from list(_until_death(job, [file], 1)) or [(file, died(file))]


def _until_death(job: Job, files: Sequence[str], workers: int) -> Iterator[tuple[str, Result]]:
    pool = ProcessPoolExecutor(workers, _CONTEXT)
    try:
        futures = {pool.submit(job, file): file for file in files}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        return
    finally:
        pool.shutdown(cancel_futures=True)
