"""Times `summarize` on Nsight Systems exports of 500,000 kernels, against `nsys stats`. Needs `nsys` on the path.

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
SOURCES = {"from TensorRT": "tensorrt_start_end", "under `emit_nvtx`": "torch_2proc_emit_nvtx"}
_GPU_TABLES = [f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET")]
_CPU_TABLES = ["CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "NVTX_EVENTS"]


def large_export(path, source):
    """A real recording, repeated later in time with fresh correlations. Returns its events and their time."""
    shutil.copyfile(SHARED / f"cases/nsight/{source}.sqlite", path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:

        def one(query):
            return db.execute(query).fetchone()[0]

        copies = -(-KERNELS // one("select count(*) from CUPTI_ACTIVITY_KIND_KERNEL"))
        present = {name for (name,) in db.execute("select name from sqlite_master")}
        tables = [table for table in (*_GPU_TABLES, *_CPU_TABLES) if table in present]
        span = max(one(f"select coalesce(max(end), 0) from {table}") for table in tables)
        ids = one("select max(correlationId) from CUPTI_ACTIVITY_KIND_RUNTIME")
        for table in tables:
            steps = {"start": span, "end": span, "correlationId": ids}
            names = [row[1] for row in db.execute(f"pragma table_info({table})")]
            columns = ", ".join(f"{name} + :copy * {steps[name]}" if name in steps else name for name in names)
            original = f"rowid <= {one(f'select max(rowid) from {table}')} and end is not null"
            for copy in range(1, copies):
                db.execute(f"insert into {table} select {columns} from {table} where {original}", {"copy": copy})
        gpu = " union all ".join(f"select start, end from {table}" for table in _GPU_TABLES if table in present)
        return db.execute(f"select count(*), sum(end - start) from ({gpu})").fetchone()


def main(rounds=1):
    if not (nsys := shutil.which("nsys")):
        sys.exit("This benchmark needs `nsys` on the path.")
    for kind, source in SOURCES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "large.sqlite"
            events, time_ns = large_export(path, source)
            summarize = [COMMAND, "summarize", path]
            root = json.loads(peak([*summarize, "--format", "json"])[1].output)["labels"][0]
            assert (root["events"], root["time_ns"]) == (events, time_ns)
            ours, theirs = in_turns([summarize, [nsys, "stats", "--report", "nvtx_gpu_proj_sum", path]], rounds)
            faster(f"`summarize` of {KERNELS:,} kernels {kind}, against `nsys stats`", ours, theirs, 10)
            memory("Memory of that `summarize`", peak(summarize)[0], 200)


if __name__ == "__main__":
    main()
