"""Runs a job on many files: in processes on this machine, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from trace_tools.api.jobs.file_job import FileJob, FileResults, Result, died
from trace_tools.util.errors import InputError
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
    """Each file with its results, as they come.

    A worker that dies has mostly run out of memory. So each file that is left then gets a second try, by itself.
    """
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


_CONNECT_SECONDS = 10


def on_cluster(
    job: FileJob[Result], files: Sequence[str], address: str, progress: Progress | None
) -> list[FileResults[Result]]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler", "Dask is not installed", "Run pip install 'graphlabel[dask]'") from None
    dask: Any = distributed  # only partly typed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(address, f"no Dask scheduler answers ({error})", "Check the address") from None

    results: dict[str, FileResults[Result]] = {}

    def read(chosen: Sequence[str]) -> None:
        # The job holds what the label files gave, which may be large, so it is sent once for all these files.
        sent = client.submit(pickle.loads, pickle.dumps(job), pure=False)
        # Workers have working folders of their own. Not pure: a file may have changed since they last read it.
        futures = {
            client.submit(FileJob.under_name, sent, os.path.abspath(file), file, pure=False): file for file in chosen
        }
        for future in dask.as_completed(futures, loop=client.loop):
            try:
                results[futures[future]] = future.result()
            except dask.KilledWorker:
                continue
            except Exception as error:
                remedy = "Check that it is running, and that its workers have this version of graphlabel"
                raise InputError(address, f"the cluster failed on {futures[future]} ({error!r})", remedy) from error
            if progress:
                progress(len(results), len(files))

    with client:
        read(files)
        # Dask gives up on every task that a dying worker held too often, so each gets one more try by itself.
        for file in [file for file in files if file not in results]:
            read([file])
    return [results.get(file) or died(file) for file in files]
