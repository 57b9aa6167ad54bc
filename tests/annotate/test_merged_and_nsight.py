"""Files that hold several processes, and Nsight exports, which hold no events to copy."""

import contextlib
import json
import sqlite3

import pytest

import graphlabel
from tests.annotate.outputs import ARROWS, GPU_EVENTS, SPANS, annotated, numbers, seen, self_times, time_by_label
from tests.support import cpu, gpu, launch, shared, warning_counts, write_trace
from trace_tools.attribute import load

CPU_SIDE = "select category, count(*) count from slice where category in ('cuda_runtime', 'user_annotation') group by 1"


def process(number, label, names, prefix):
    """Two replays and an eager kernel, with the same correlations and times in every process."""
    events = []
    for replay in range(2):
        now = 1000 + 200 * replay
        events += [
            cpu(label, now, 50, pid=500 + number),
            launch(replay + 1, now + 5, "cudaGraphLaunch", pid=500 + number),
        ]
        for place, name in enumerate(names):
            marked = {"annotation": [{"str": f"in {name}"}]}
            events.append(gpu(name, replay + 1, now + 20 + 20 * place, 10 + number, device=number, args=marked))
    events += [launch(3, 1400, pid=500 + number), gpu("argmax", 3, 1420, 4, device=number)]
    return [event | {"pid": f"[TP0{number}] {event['pid']}"} for event in events] if prefix else events


@pytest.fixture(params=["prefixed pids", "one after another"])
def merged(tmp_path, request):
    prefix = request.param == "prefixed pids"
    events = process(0, "decode", ["a", "b"], prefix) + process(1, "draft", ["c", "d", "e"], prefix)
    return write_trace(tmp_path / "merged.json", events)


def test_each_process_of_a_merged_file_gets_its_own_spans_and_arrows(merged, tmp_path):
    summary = graphlabel.summarize(merged)
    outputs = annotated(merged, tmp_path)
    for output, (kernels, spans, arrows) in zip(outputs, seen(outputs, GPU_EVENTS, SPANS, ARROWS), strict=True):
        assert time_by_label(kernels) == self_times(summary) and len(kernels) == 12
        outermost = sorted((span["name"], span["gpu_time_ns"]) for span in spans if not span["depth"])
        assert outermost == [("decode", 20_000)] * 2 + [("draft", 33_000)] * 2
        assert [arrow["source"] for arrow in arrows] == ["cudaGraphLaunch"] * 4
        assert numbers(graphlabel.summarize(output)) == numbers(summary)
        graphlabel.annotate(output, again := tmp_path / f"again{output.suffix}")
        assert again.read_bytes() == output.read_bytes()


def test_a_cut_keeps_those_replays_of_each_process(merged, tmp_path):
    (output,) = annotated(merged, tmp_path, [".json"], replays=1)
    assert numbers(graphlabel.summarize(output))["labels"][0]["time_ns"] == 53_000
    assert sum(event.get("name") == "cudaGraphLaunch" for event in json.loads(output.read_text())["traceEvents"]) == 2


@pytest.mark.parametrize(
    "name", ["derived_capture_ranges", "graph_level_mixed", "tensorrt_start_end", "torch_2proc_emit_nvtx"]
)
def test_a_nsight_export_becomes_a_perfetto_trace(tmp_path, name):
    export = shared(f"cases/nsight/{name}.sqlite")
    summary = graphlabel.summarize(export)
    (output,) = annotated(export, tmp_path, [".pftrace"])
    assert numbers(graphlabel.summarize(output)) == numbers(summary)
    ((kernels, spans, cpu_side),) = seen([output], GPU_EVENTS, SPANS, CPU_SIDE)
    assert time_by_label(kernels) == self_times(summary)
    assert {span["name"].removesuffix(" (backward)") for span in spans} >= {row.path[-1] for row in summary.labels[1:]}
    with contextlib.closing(sqlite3.connect(f"{export.as_uri()}?immutable=1", uri=True)) as database:
        (calls,) = database.execute("select count(*) from CUPTI_ACTIVITY_KIND_RUNTIME").fetchone()
    counts = {row["category"]: row["count"] for row in cpu_side}
    assert counts["cuda_runtime"] == calls and counts.get("user_annotation", 0) >= len(summary.labels) - 1


def test_a_copy_warns_of_what_its_original_did(tmp_path):
    for original, code in (("nsight/graph_level_mixed.sqlite", "whole_graph"), ("broken/truncated.json", "truncated")):
        trace = shared(f"cases/{original}")
        counts = warning_counts(graphlabel.summarize(trace))
        assert code in counts
        for name in ("copy.json", "copy of the copy.pftrace"):
            written = graphlabel.annotate(trace, trace := tmp_path / name, force=True)
            assert code in [warning.code for warning in written]
            assert warning_counts(graphlabel.summarize(trace)) == counts


def test_a_cut_of_a_nsight_export_reads_the_export_and_then_only_what_is_kept(tmp_path, monkeypatch):
    export, sizes, read_traces = shared("cases/nsight/torch_graph_nodes.sqlite"), [], load.read_traces
    whole = graphlabel.summarize(export, replays="3-4").labels[0]

    def counting(*arguments, **options):
        traces = read_traces(*arguments, **options)
        sizes.append(len(traces[0].gpu))
        return traces

    monkeypatch.setattr(load, "read_traces", counting)
    graphlabel.annotate(export, tmp_path / "cut.json", replays="3-4")
    assert len(sizes) == 2 and sizes[0] > 300 and sizes[1] == 10  # two replays, and 4 eager events between
    assert graphlabel.summarize(tmp_path / "cut.json", replays="0-1").labels[0].time_ns == whole.time_ns
