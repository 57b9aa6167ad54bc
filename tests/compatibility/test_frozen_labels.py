"""What users stored with version 1 of the label map still opens, whole. Never edit the files in tests/frozen."""

import json

import pytest

import graphlabel
from tests.support import ROOT, rows_by_path, write_trace
from trace_tools.model import labelmap

FROZEN = ROOT / "tests/frozen"


@pytest.mark.parametrize("where", ["inside", "beside"])
def test_a_version_1_map_labels_its_trace(tmp_path, where):
    trace, labels = FROZEN / "labelled-v1.json", None
    if where == "beside":
        trace = write_trace(tmp_path / "t.json", json.loads(trace.read_text())["traceEvents"])
        labels = FROZEN / "labels-v1.json"
    rows = rows_by_path(graphlabel.summarize(trace, labels=labels))
    assert {path: (row["time_ns"], row["backward_ns"]) for path, row in rows.items()} == {
        (): (4_321_000, 4_300_000),
        ("train",): (4_321_000, 4_300_000),
        ("train", "bloc é/1"): (321_000, 300_000),
        ("train", "call"): (4_000_000, 4_000_000),
    }


def test_no_field_of_a_version_1_map_is_lost():
    stored = (FROZEN / "labels-v1.json").read_bytes()
    assert json.loads(labelmap.dumps(labelmap.loads(stored, "frozen"))) == json.loads(stored)
