"""Runs a job on many files, in processes on this machine."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from trace_tools.api.jobs.file_job import FileJob, FileResults, Result, died
from trace_tools.util.files import Progress
from trace_tools.util.fork import Worker, WorkerDied, cores


def in_pool(
    job: FileJob[Result], files: Sequence[str], jobs: int | None, progress: Progress | None
) -> list[FileResults[Result]]:
    workers = min(jobs or cores(), len(files))
    finished = ((file, job(file)) for file in files) if workers == 1 else _with_second_tries(job, files, workers)
    results: dict[str, FileResults[Result]] = {}
    with contextlib.closing(finished):  # ends the workers at once if `progress` raises
        for file, result in finished:
            results[file] = result
            if progress:
                progress(len(results), len(files))
    return [results[file] for file in files]


def _with_second_tries(
    job: FileJob[Result], files: Sequence[str], workers: int
) -> Generator[tuple[str, FileResults[Result]], None, None]:
    """Workers die mostly for want of memory, so a file that was not read then gets a process, and the memory, alone."""
    left = dict.fromkeys(files)
    with contextlib.closing(_until_all_die(job, files, workers)) as finished:
        for file, result in finished:
            del left[file]
            yield file, result
    for file in left:
        yield from list(_until_all_die(job, [file], 1)) or [(file, died(file))]


def _until_all_die(
    job: FileJob[Result], files: Sequence[str], count: int
) -> Generator[tuple[str, FileResults[Result]], None, None]:
    waiting = list(reversed(files))
    busy: dict[Future[FileResults[Result]], tuple[Worker[str, FileResults[Result]], str]] = {}
    # A thread waits for each worker's answer. They start only when first needed, which is after the last fork.
    with ThreadPoolExecutor(count) as threads, contextlib.ExitStack() as stack:
        idle: list[Worker[str, FileResults[Result]]] = []
        for _ in range(count):
            idle.append(Worker(job))
            stack.callback(idle[-1].close)
        while True:
            while idle and waiting:
                worker, file = idle.pop(), waiting.pop()
                worker.send(file)
                busy[threads.submit(worker.receive)] = worker, file
            if not busy:
                return
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, file = busy.pop(future)
                if not isinstance(future.exception(), WorkerDied):
                    idle.append(worker)
                    yield file, future.result()
