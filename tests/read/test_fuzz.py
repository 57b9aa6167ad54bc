"""Any mutation of a valid file gives a result or an InputError, and the same one at every chunk size."""

import json
import os
import random
from collections import Counter

import pytest

import graphlabel
from tests.support import cpu, gpu, graph, launch, write_map
from trace_tools.read import scan
from trace_tools.read.contract import Chunk
from trace_tools.util import files

ROUNDS = int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 150))
TOKENS = [
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b"\xff",
    b"\0",
    b"-",
    b"e999",
    b"9" * 25,
    b"null",
    b"},{",
    b".",
]
VALUES = [None, -1, 0, 1 << 70, -(1 << 63), (1 << 63) - 1, 1e300, 3e15, 0.5, "", "x", "B", "E", [], [[1]], {}, True]


def events():
    for step in range(4):
        at, n = 1000 + 100 * step, 10 * step
        yield cpu(f"ProfilerStep#{step}", at, 99)
        yield cpu("graphlabel.label:caf%C3%A9?{%22a%22:1}", at + 1, 50, "cpu_op")
        yield cpu("aten::mm", at + 2, 5, "cpu_op", args={"Sequence number": step, "Fwd thread id": 0})
        yield cpu("graphlabel.replay:g", at + 9, 5, "cpu_op")
        yield cpu("MmBackward0", at + 60, 9, "cpu_op", tid=2, args={"Sequence number": step, "Fwd thread id": 1})
        yield launch(n + 1, at + 10, "cudaGraphLaunch")
        yield launch(n + 2, at + 62, tid=2)
        for node, name in enumerate("aba"):
            ids = {"graph id": 2, "graph node id": 2 << 32 | node, "grid": [1, 1, 1], "block": [1, 1, 1], "bytes": 4}
            yield gpu(name, n + 1, at + 20.125 + 3 * node, 3.5, args=ids)
        yield gpu("é", n + 2, at + 70, 1, args={"list": [{"name": 1}, {"name": 2}]})


def mutate_bytes(rng):
    text = bytearray(json.dumps({"traceEvents": list(events())}, indent=rng.choice([None, 1])).encode())
    for _ in range(rng.choice([0, 1, 1, 3, 20])):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        text[at : at + rng.choice([0, 0, 1, 5, 200])] = rng.choice([b"", text[other : other + 50], *TOKENS])
    return bytes(text)


def mutate_values(rng):
    mutated = list(events())
    for _ in range(rng.choice([1, 3, 20])):
        event = rng.choice(mutated)
        holder = event["args"] if isinstance(event["args"], dict) and event["args"] and rng.random() < 0.5 else event
        holder[rng.choice(list(holder))] = rng.choice(VALUES)
    return json.dumps(mutated).encode()


def outcome(path, labels):
    try:
        summary = graphlabel.summarize(path, labels=labels).to_dict()
        chunks = [
            p.events for p in scan(files.TraceFile("t", str(path)), json.loads, Counter()) if isinstance(p, Chunk)
        ]
    except graphlabel.InputError as error:
        return str(error)
    root = summary["labels"][0]
    assert sum(row["self_ns"] for row in summary["labels"]) == root["time_ns"]
    assert sum(summary["sources"].values()) == root["events"]
    assert all(0 <= row["exposed_ns"] <= row["busy_ns"] <= row["time_ns"] for row in summary["labels"])
    return summary, [event for chunk in chunks for event in chunk]


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_values])
def test_mutations(tmp_path, monkeypatch, mutate):
    labels = write_map(tmp_path / "m.json", graph("g", [("a", "x"), ("b", "x/y"), ("a", "z")], exec_ids=[2]))
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        (tmp_path / "t.json").write_bytes(mutate(rng))
        outcomes = []
        for block in (1 << 18, rng.randint(1, 3000)):
            monkeypatch.setattr(files, "BLOCK", block)
            outcomes.append(outcome(tmp_path / "t.json", labels))
        assert outcomes[0] == outcomes[1], seed
