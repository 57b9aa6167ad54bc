"""Times `summarize` on a Nsight Systems export of 500,000 kernels, against `nsys stats`. Needs `nsys` on the path.

Run it as `python -m tests.benchmarks.nsight`.
"""

import contextlib
import shutil
import sqlite3

from tests.support import SHARED

KERNELS = 500_000
_REPEATED = ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME", "SYNCHRONIZATION")


def large_export(path):
    """A real TensorRT recording, repeated later in time with fresh correlations. Returns its events and their time."""
    shutil.copyfile(SHARED / "cases/nsight/tensorrt_start_end.sqlite", path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:

        def one(query):
            return db.execute(query).fetchone()[0]

        copies = -(-KERNELS // one("select count(*) from CUPTI_ACTIVITY_KIND_KERNEL"))
        span, ids = (
            one("select max(end) from NVTX_EVENTS"),
            one("select max(correlationId) from CUPTI_ACTIVITY_KIND_RUNTIME"),
        )
        span = max(span, one("select max(end) from CUPTI_ACTIVITY_KIND_RUNTIME"))
        for table in (*(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in _REPEATED), "NVTX_EVENTS"):
            steps = {"start": span, "end": span, "correlationId": ids}
            names = [row[1] for row in db.execute(f"pragma table_info({table})")]
            columns = ", ".join(f"{name} + :copy * {steps[name]}" if name in steps else name for name in names)
            original = f"rowid <= {one(f'select max(rowid) from {table}')} and end is not null"
            for copy in range(1, copies):
                db.execute(f"insert into {table} select {columns} from {table} where {original}", {"copy": copy})
        gpu = " union all ".join(f"select start, end from CUPTI_ACTIVITY_KIND_{kind}" for kind in _REPEATED[:3])
        return db.execute(f"select count(*), sum(end - start) from ({gpu})").fetchone()
