"""Runs a job on many files, on a Dask cluster. The workers read the traces, and only small results come back."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from typing import Any

from trace_tools.api.jobs.file_job import FileJob, FileResults, Result, died
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress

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
