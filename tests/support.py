"""What tests of the trace tools share: the outside traces, the installed command, and small made-up traces."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
COMMAND = Path(sys.executable).with_name("graphlabel")


def shared(relative):
    """A file that belongs to others, and so lies beside the checkout. Skips the test where it is missing."""
    if not (SHARED / relative).exists():
        pytest.skip(f"needs {relative} in the folder `shared` beside the checkout")
    return SHARED / relative


def real_traces(*endings):
    """Parameters for a test over the rows of totals.tsv: dicts of `file`, `events`, `time_ns` and `busy_ns`."""
    table = SHARED / "traces/totals.tsv"
    if not table.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="needs the folder `shared` beside the checkout"))]
    rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
    typed = [{key: value if key == "file" else int(value) for key, value in row.items()} for row in rows]
    return [pytest.param(row, id=row["file"]) for row in typed if row["file"].endswith(endings or "")]


def run(*arguments, env=None, **kwargs):
    """Runs the installed command."""
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **kwargs)


def rows_by_path(summary):
    return {tuple(row["path"]): row for row in summary.to_dict()["labels"]}


def warning_counts(summary):
    return {warning["code"]: warning["count"] for warning in summary.to_dict()["warnings"]}


def assert_expected(summary, expected):
    """Checks a summary against the rows of a case's expected.json."""
    rows = rows_by_path(summary)
    for want in expected:
        tail = tuple(want["path_ends_with"])
        chosen = [row for path, row in rows.items() if path[-len(tail) :] == tail]
        below = [row for path, row in rows.items() if path[:-1][-len(tail) :] == tail]
        assert want == {
            "path_ends_with": list(tail),
            "self_events": sum(row["self_events"] for row in chosen),
            "self_ns": sum(row["self_ns"] for row in chosen),
            "self_backward_ns": sum(row["backward_ns"] for row in chosen) - sum(row["backward_ns"] for row in below),
        }


def cpu(name, ts, dur, cat="user_annotation", tid=1, pid=100, args=None):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args or {}}


def launch(correlation, ts, name="cudaLaunchKernel", dur=2, **place):
    return cpu(name, ts, dur, "cuda_runtime", args={"correlation": correlation}, **place)


def gpu(name, correlation, ts, dur, cat="kernel", stream=7, device=0, args=None):
    args = {"device": device, "stream": stream, "correlation": correlation} | (args or {})
    return {"ph": "X", "cat": cat, "name": name, "pid": device, "tid": stream, "ts": ts, "dur": dur, "args": args}


def write_trace(path, events, **header):
    path.write_text(json.dumps({"schemaVersion": 1, **header, "traceEvents": events}))
    return path


def graph(key, nodes, **fields):
    """A graph of a label map. A node is `(name, "a/b")` or `(name, "a/b", {other fields})`; deps default to a chain."""
    scopes, index, built = [], {(): None}, []
    for number, (name, label, *extra) in enumerate(nodes):
        path = tuple(label.split("/")) if label else ()
        for depth in range(1, len(path) + 1):
            if path[:depth] not in index:
                index[path[:depth]] = len(scopes)
                scopes.append({"name": path[depth - 1], "parent": index[path[: depth - 1]], "phase": "forward"})
        node = {"id": number, "kind": "kernel", "name": name, "deps": [number - 1] if number else []}
        built.append(node | {"scope": index[path]} | (extra[0] if extra else {}))
    return {"key": key, "name": key, "exec_ids": [], "scopes": scopes, "nodes": built} | fields


def write_map(path, *graphs):
    path.write_text(json.dumps({"format": "graphlabel.labels", "version": 1, "graphs": graphs}))
    return path
