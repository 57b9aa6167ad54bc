"""Real Nsight Systems exports give the answers that plain SQL gives."""

import json
import shutil
from collections import Counter

import pytest

import graphlabel
from tests.read.nsight_exports import Rows
from tests.support import rows_by_path, shared, warning_counts
from trace_tools.model.trace import Device, Role
from trace_tools.read import open_trace, read_traces

EXPORTS = [
    "torch_graph_nodes",
    "derived_capture_ranges",
    "derived_late_start",
    "graph_level_mixed",
    "torch_2proc_emit_nvtx",
    "tensorrt_start_end",
]


def export(name):
    return shared(f"cases/nsight/{name}.sqlite")


def expected(name):
    return json.loads(shared(f"cases/nsight/{name}.expected.json").read_text())


def traces(path, **options):
    with open_trace(path) as file:
        return read_traces(file, **options)


def own_figures(summary):
    rows = rows_by_path(summary).items()
    return {path: (row["self_events"], row["self_ns"]) for path, row in rows if row["self_events"]}


@pytest.mark.parametrize("name", EXPORTS)
def test_events_and_time(name):
    summary, want = graphlabel.summarize(export(name)), expected(name)
    root = rows_by_path(summary)[()]
    assert [root["events"], root["time_ns"]] == [sum(column) for column in zip(*want["by_kind"].values(), strict=True)]
    assert warning_counts(summary).get("missing_launch", 0) == want["without_launch"]
    per_process = [[t.lanes[0].device, len(t.gpu), int(t.gpu.duration.sum())] for t in traces(export(name))]
    assert per_process == [row[1:] for row in want["by_pid_and_device"]]


def test_ranges_around_a_capture_label_its_replays():
    found = own_figures(graphlabel.summarize(export("derived_capture_ranges")))
    want = expected("derived_capture_ranges")
    assert found == {tuple(r["path"]): (r["events"], r["time_ns"]) for r in want["capture_paths"] + want["eager_paths"]}


def test_whole_graphs_are_one_event_per_replay_with_one_warning():
    summary = graphlabel.summarize(export("graph_level_mixed"))
    assert warning_counts(summary) == {"whole_graph": 2}
    assert "--cuda-graph-trace=node" in summary.warnings[0].message
    assert [(graph.replays, graph.time_ns) for graph in summary.graphs] == [(2, 3104)]


def test_a_library_domain_that_is_asked_for_gives_its_paths():
    want = Counter()
    for row in expected("tensorrt_start_end")["eager_paths"]:
        want[tuple(part.split(":", 1)[1] for part in row["path"] if part.startswith("TensorRT:"))] += row["time_ns"]
    found = own_figures(graphlabel.summarize(export("tensorrt_start_end"), nvtx_domains=["tensorrt"]))
    assert {path: time for path, (_, time) in found.items()} == want
    assert own_figures(graphlabel.summarize(export("tensorrt_start_end"))).keys() == {()}


def test_emit_nvtx_names_are_ops_and_not_labels():
    want = expected("torch_2proc_emit_nvtx")["eager_paths"]
    labels = own_figures(graphlabel.summarize(export("torch_2proc_emit_nvtx")))
    assert {part.split(" ")[0] for path in labels for part in path} == {"nccl:all_to_all", "FSDP::pre_forward"}
    by_op = rows_by_path(graphlabel.summarize(export("torch_2proc_emit_nvtx"), by="op"))
    for op in ("aten::addmm", "aten::mul", "flash_attn::_flash_attn_forward"):
        assert by_op[op,]["time_ns"] == sum(row["time_ns"] for row in want if row["path"][-1:] == [op]) > 0


def test_emit_nvtx_links_backward_to_its_forward_and_gives_shapes(tmp_path):
    shutil.copyfile(export("emit_nvtx_shapes"), tmp_path / "t.sqlite")
    with Rows(tmp_path / "t.sqlite") as rows:
        found = "select start, end, globalTid from NVTX_EVENTS where text like ?"
        for correlation, op in enumerate(("aten::addmm,%", "aten::mm,%"), 1):
            start, end, thread = rows.db.execute(found, [op]).fetchone()
            rows.pid, rows.tid = thread >> 24 & 0xFFFFFF, thread & 0xFFFFFF
            rows.launched("gemm", correlation, end - 100, 10 * correlation)
    mine = rows_by_path(graphlabel.summarize(tmp_path / "t.sqlite"))["mine",]
    assert (mine["time_ns"], mine["backward_ns"]) == (30, 20)
    (trace,) = traces(tmp_path / "t.sqlite")
    ops = trace.cpu[Role.OP]
    dims = {trace.names[name]: trace.op_inputs[inputs].dims for name, inputs in zip(ops.name, ops.inputs, strict=True)}
    assert json.loads(dims["aten::addmm"]) == [[3], [2, 4], [4, 3], [], []]


@pytest.mark.parametrize("name", ["nvtx_kinds", "nvtx_kinds_late_start"])
def test_every_kind_of_range_is_a_label(tmp_path, name):
    shutil.copyfile(export(name), tmp_path / "t.sqlite")
    with Rows(tmp_path / "t.sqlite") as rows:
        ends = "select end, globalTid from NVTX_EVENTS where eventType in (59, 60) order by start"
        for correlation, (end, thread) in enumerate(rows.db.execute(ends).fetchall(), 1):
            rows.pid, rows.tid = thread >> 24 & 0xFFFFFF, thread & 0xFFFFFF
            rows.launched("k", correlation, end - 50, 1)
    inside = [(), ("plain", "crossing"), ("crossing",), ("start_end.a", "start_end.b"), ("start_end.b",)]
    inside += [("other_thread",), ("bad\ufffdutf8",)]
    want = {("window", *path) for path in inside}
    if name == "nvtx_kinds":
        want = {("before",), ("outer",), ("never_popped",), *(("outer", *path) for path in want)}
    assert own_figures(graphlabel.summarize(tmp_path / "t.sqlite")).keys() == want


def test_the_device_and_the_kernels_names_are_as_in_a_pytorch_trace():
    (trace,) = traces(export("torch_graph_nodes"))
    assert trace.devices == (Device(0, "Tesla V100-DGXS-32GB", (7, 0), 80, 898_048_000_000, 1_530_000_000),)
    names = {signature.name for signature in trace.signatures}
    # As c++filt spells it. Nsight's own spelling has `<T1, (unsigned long)1, `.
    spin = "void spin_kernel<long>(at::GenericPackedTensorAccessor<long, 1ul, at::RestrictPtrTraits, unsigned long>)"
    assert {spin, "Memcpy HtoD (Pageable -> Device)", "Memset (Device)"} <= names
    assert trace.mangled_names[spin].startswith("_Z11spin_kernel")
    assert Counter(trace.names[name] for name in trace.cpu[Role.SYNC].name)["cudaStreamSynchronize"] == 104


@pytest.mark.parametrize("ending", [".json", ".pftrace"])
@pytest.mark.parametrize("name", ["derived_capture_ranges", "derived_late_start", "graph_level_mixed", EXPORTS[4]])
def test_an_annotated_copy_gives_the_same_figures(tmp_path, name, ending):
    graphlabel.annotate(export(name), tmp_path / f"t{ending}")
    assert own_figures(graphlabel.summarize(tmp_path / f"t{ending}")) == own_figures(graphlabel.summarize(export(name)))
