"""Times `summarize` on a Nsight Systems export of 500,000 kernels, against `nsys stats`. Needs `nsys` on the path.

Run it as `python -m tests.benchmarks.nsight`.
"""

import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import in_turns, peak
from tests.benchmarks.table import faster, memory
from tests.support import COMMAND, SHARED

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


def main(rounds=1):
    if not (nsys := shutil.which("nsys")):
        sys.exit("This benchmark needs `nsys` on the path.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.sqlite"
        events, time_ns = large_export(path)
        summarize = [COMMAND, "summarize", path]
        root = json.loads(peak([*summarize, "--format", "json"])[1].output)["labels"][0]
        assert (root["events"], root["time_ns"]) == (events, time_ns)
        ours, theirs = in_turns([summarize, [nsys, "stats", "--report", "nvtx_gpu_proj_sum", path]], rounds)
        faster(f"`summarize` of a Nsight export with {KERNELS:,} kernels, against `nsys stats`", ours, theirs, 10)
        memory("Memory of that `summarize`", peak(summarize)[0], 200)


if __name__ == "__main__":
    main()
