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


#: Each release annotated a made-up trace: a replay of two kernels and, where labels were borrowed, one eager kernel.
BY_OPS = ({"aten::mm": 1000, "aten::gelu": 20_000, "aten::softmax": 5000}, {"borrowed": 2, "range": 1})
ANNOTATED = {
    "borrowed_modules_e453841": ({"Linear_0": 1000, "GELU_0": 20_000, "Softmax_0": 5000}, {"borrowed": 2, "range": 1}),
    "borrowed_ops_71f5e06": BY_OPS,
    "borrowed_ops_0.2": BY_OPS,
    "nsight_71f5e06": ({"mlp": 5}, {"id": 1, "none": 1}),
}


@pytest.mark.parametrize("name", ANNOTATED)
def test_an_annotated_trace_keeps_its_labels_and_their_sources_when_read_or_annotated_again(tmp_path, name):
    graphlabel.annotate(FROZEN / f"{name}.json", tmp_path / "again.json")
    for trace in (FROZEN / f"{name}.json", tmp_path / "again.json"):
        summary = graphlabel.summarize(trace).to_dict()
        times = {"/".join(row["path"]): row["time_ns"] for row in summary["labels"][1:]}
        assert (times, {source: count for source, count in summary["sources"].items() if count}) == ANNOTATED[name]


def test_dtypes_that_were_stored_by_their_cpp_names_get_torchs(tmp_path):
    graphlabel.annotate(FROZEN / "borrowed_modules_e453841.json", tmp_path / "again.json")
    events = json.loads((tmp_path / "again.json").read_text())["traceEvents"]
    assert [event["args"]["label_dtypes"] for event in events if event.get("cat") == "kernel"] == ["bfloat16"] * 3
