"""Valid traces, however they are written, give the same numbers."""

import json
import random

import pytest

import graphlabel
from tests.support import cpu, gpu, launch, real_traces, rows_by_path, run, shared, write_trace
from trace_tools.read import read_traces
from trace_tools.util.files import opened

EVENTS = [
    cpu("outer", 1000, 100),
    cpu("inner", 1005, 20),
    launch(1, 1010),
    launch(2, 1050),
    gpu("a", 1, 1100.001, 10),
    gpu("b", 2, 1108.001, 10.047, "gpu_memcpy", stream=8),
]
EXPECTED = {(): (20047, 18047), ("outer",): (20047, 18047), ("outer", "inner"): (10000, 10000)}


def figures(path):
    summary = graphlabel.summarize(path)
    assert not summary.warnings
    return {path: (row["time_ns"], row["busy_ns"]) for path, row in rows_by_path(summary).items()}


def as_pairs(events):
    halves = [e | {"ph": "B", "dur": None} for e in events]
    halves += [{"ph": "E", "pid": e["pid"], "tid": e["tid"], "ts": round(e["ts"] + e["dur"], 3)} for e in events]
    return sorted(({k: v for k, v in half.items() if v is not None} for half in halves), key=lambda half: half["ts"])


OLD = {"user_annotation": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel", "gpu_memcpy": "Memcpy"}
DIALECTS = {
    "plain": lambda events: events,
    "reversed": lambda events: events[::-1],
    "reversed keys": lambda events: [dict(reversed(e.items())) for e in events],
    "string times": lambda events: [e | {"ts": str(e["ts"]), "dur": str(e["dur"])} for e in events],
    "string ids": lambda events: [e | {"pid": str(e["pid"]), "tid": str(e["tid"])} for e in events[:2]] + events[2:],
    "string correlations": lambda events: [e | {"args": {k: str(v) for k, v in e["args"].items()}} for e in events],
    "2021": lambda events: [e | {"cat": OLD[e["cat"]], "tid": f"stream {e['tid']}"} for e in events],
    "pairs": as_pairs,
    "odd args": lambda events: [e | {"args": e["args"] | {"grid": "n/a", "bytes": None, "name": 3}} for e in events],
    "nested args": lambda events: [e | {"args": e["args"] | {"x": [{"ph": 1}, {"ph": "},{"}]}} for e in events],
    "strangers": lambda events: [None, 3, {}, *events, {"ph": "C", "cat": "kernel", "ts": 1, "args": {"n": 1}}],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(tmp_path, dialect):
    assert figures(write_trace(tmp_path / "t.json", DIALECTS[dialect](EVENTS))) == EXPECTED


def test_each_device_has_its_own_busy_time(tmp_path):
    events = [launch(1, 10), launch(2, 20), gpu("a", 1, 100, 10, device=0), gpu("a", 2, 105, 10, device=1)]
    assert figures(write_trace(tmp_path / "t.json", events)) == {(): (20000, 20000)}


def test_standard_input(tmp_path):
    done = run("summarize", "-", "--format", "json", input=json.dumps(EVENTS))
    assert {
        tuple(row["path"]): (row["time_ns"], row["busy_ns"]) for row in json.loads(done.stdout)["labels"]
    } == EXPECTED


@pytest.mark.parametrize("digits", [3, 9, 12, 13, 15, 16])
def test_times_are_exact_at_every_magnitude(tmp_path, digits):
    rng = random.Random(digits)
    top = {13: 9_999_999_999_999, 16: 1_900_000_000_000_000}.get(digits, 10**digits) * 1000
    starts = sorted(rng.randrange(top // 2, top) for _ in range(2000))
    template = '{"ph":"X","cat":"kernel","name":"k","ts":%d.%03d,"dur":1,"args":{"correlation":1}}'
    (tmp_path / "t.json").write_text("[" + ",".join(template % divmod(start, 1000) for start in starts) + "]")
    with opened(tmp_path / "t.json") as file:
        assert read_traces(file)[0].gpu.start.tolist() == starts


@pytest.mark.parametrize("row", real_traces(".json.gz"))
def test_real_traces_give_their_totals(row):
    root = rows_by_path(graphlabel.summarize(shared(f"traces/{row['file']}")))[()]
    assert [root[key] for key in ("events", "time_ns", "busy_ns")] == [row["events"], row["time_ns"], row["busy_ns"]]
