"""Every real trace, annotated in both formats, in Perfetto's own engine."""

from collections import Counter

import pytest

import graphlabel
from tests.annotate.engine import PROBLEMS, query_each
from tests.annotate.outputs import (
    ARROWS,
    GPU_CATEGORIES,
    GPU_EVENTS,
    SPANS,
    annotated,
    events_of,
    load_json,
    numbers,
    seen,
    self_times,
    time_by_label,
)
from tests.support import real_traces, shared

LABELS = {
    "leimao_manual_graph.json.gz": "cases/rtx5080/labels.json",
    "ag_train_loop.pftrace": "cases/b200/labels.json",
    "ag_hello_graph.pftrace": "traces/ag_hello_eager.pftrace",
    "tl_sglang_decode_replay.json.gz": "traces/tl_sglang_decode_capture.json.gz",
}
BROKEN = [
    "backslashes",
    "bad_utf8",
    "bare_array",
    "bare_inf",
    "bom_crlf",
    "clean",
    "empty_value",
    "epoch_times",
    "quote_in_frame",
    "quote_in_kernel",
    "string_times",
    "truncated",
    "zero_timestamp",
]


def check(trace, folder, labels=None):
    """Returns the GPU events that Perfetto holds."""
    summary = graphlabel.summarize(trace, labels=labels)
    outputs = annotated(trace, folder, labels=labels)
    before, *results = query_each(
        [trace, *outputs], PROBLEMS, GPU_EVENTS, SPANS, ARROWS, "select count(*) n from slice"
    )
    known = {row["name"]: row["value"] for row in before[0]}
    rows = summary.to_dict()["labels"]
    for output, (problems, events, spans, arrows, (slices,)) in zip(outputs, results, strict=True):
        assert [row for row in problems if row["value"] > known.get(row["name"], 0)] == []
        assert len(events) == rows[0]["events"]
        assert time_by_label(events) == self_times(summary)
        assert slices["n"] - len(spans) >= before[4][0]["n"]
        in_spans = Counter()
        for span in spans:
            in_spans[span["path"]] += span["gpu_time_ns"]
        assert sorted(time for path, time in in_spans.items() if path is not None) == sorted(
            row["time_ns"] for row in rows[1:]
        )
        assert reached(before[3]) <= reached(arrows)

        assert numbers(graphlabel.summarize(output)) == numbers(summary)
        again = folder / f"again{output.suffix}"
        graphlabel.annotate(output, again)
        assert again.read_bytes() == output.read_bytes()
    assert sorted(map(str, results[0][1])) == sorted(map(str, results[1][1]))
    assert len(results[0][2]) == len(results[1][2]) == len(events_of(outputs[0], "graphlabel"))
    return results[0][1]


def reached(arrows):
    return {(row["target"], row["target_ts"]) for row in arrows if row["category"] in GPU_CATEGORIES}


@pytest.mark.parametrize("row", real_traces())
def test_perfetto_holds_every_gpu_event_with_its_label(row, tmp_path):
    labels = LABELS.get(row["file"])
    events = check(shared("traces/" + row["file"]), tmp_path, labels and shared(labels))
    assert (len(events), sum(event["dur"] for event in events)) == (row["events"], row["time_ns"])


@pytest.mark.parametrize("name", ["with_ids", "without_ids", "mark_kernels"])
def test_kernels_that_overlap_on_one_stream(name, tmp_path):
    trace = shared(f"cases/b200/{name}.json.gz")
    events = check(trace, tmp_path, None if name == "mark_kernels" else shared("cases/b200/labels.json"))
    raw = events_of(trace, *GPU_CATEGORIES)
    assert Counter((e["name"], e["ts"], e["dur"]) for e in events) == Counter(
        (e["name"], e["ts"] * 1000, e["dur"] * 1000) for e in raw
    )


@pytest.mark.parametrize("row", real_traces(".pftrace"))
def test_protobuf_traces_give_their_totals(row):
    root = graphlabel.summarize(shared("traces/" + row["file"])).to_dict()["labels"][0]
    assert {key: root[key] for key in ("events", "time_ns", "busy_ns")} | {"file": row["file"]} == row


@pytest.mark.parametrize("name", ["leimao_manual_graph", "hta_multistream_sync", "hta_mi250"])
def test_every_event_and_key_survives_json_and_a_trip_through_protobuf(name, tmp_path):
    trace = shared(f"traces/{name}.json.gz")
    direct, proto = annotated(trace, tmp_path)
    graphlabel.annotate(proto, back := tmp_path / "back.json")

    def essence(event):
        args = {key: value for key, value in event.get("args", {}).items() if not key.startswith("label")}
        fields = {key: value for key, value in event.items() if key not in ("tid", "bind_id", "flow_out", "args")}
        if event["ph"] == "M":
            fields.pop("ts", None)
        return str(
            sorted((key, normal(value)) for key, value in (fields | {"/" + k: v for k, v in args.items()}).items())
        )

    def normal(value):
        return float(value) if hasattr(value, "as_tuple") or type(value) is int else value

    original = load_json(trace)
    # Of several names for one track, the last counts.
    last = {(e["name"], e["pid"], e["tid"]) if e["ph"] == "M" else id(e): e for e in original.pop("traceEvents")}
    wanted = set(map(essence, last.values()))
    for output in (direct, back):
        copy = load_json(output)
        assert wanted - set(map(essence, copy["traceEvents"])) == set()
        assert {key: copy[key] for key in original} == original


def test_broken_traces_become_valid_and_open(tmp_path):
    outputs = {}
    for name in BROKEN:
        (folder := tmp_path / name).mkdir()
        for output in annotated(shared(f"cases/broken/{name}.json"), folder):
            outputs[output] = name
        assert events_of(folder / "annotated.json", "graphlabel")
    for (output, name), (events, spans) in zip(outputs.items(), seen(outputs, GPU_EVENTS, SPANS), strict=True):
        durations = [10000, 10000] if name == "truncated" else [10000, 10000, 2500]
        assert [event["dur"] for event in events if event["label"] == "block"] == durations, output
        assert len(events) == len(durations) + (name == "zero_timestamp"), output
        assert [(span["name"], span["gpu_time_ns"]) for span in spans] == [("block", sum(durations))], output


def test_a_cut_keeps_no_launch_without_its_kernels(tmp_path):
    """Here the CPU launches the eager work after a replay while that replay still runs."""
    graphlabel.annotate(shared("traces/leimao_manual_graph.json.gz"), tmp_path / "cut.json", replays="3-4")
    assert [warning.code for warning in graphlabel.summarize(tmp_path / "cut.json").warnings] == ["unlabelled_graph"]
