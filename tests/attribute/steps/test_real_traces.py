"""Steps in traces that real GPUs recorded."""

import json

import numpy as np
import pytest

import graphlabel
from tests.analyse.made_up import load_for_editing
from tests.attribute.steps.made_up import text_of
from tests.support import shared, warning_counts, write_trace

MARKS = ("ProfilerStep#", "execute_new_")


def edited(trace, folder, keep):
    return write_trace(folder / "t.json", list(filter(keep, load_for_editing(shared(trace))["traceEvents"])))


def without_marks(trace, folder):
    return edited(trace, folder, lambda event: not str(event.get("name")).startswith(MARKS))


@pytest.mark.parametrize(
    "name", ["hta_graph_rank0", "leimao_callables_partial", "leimao_manual_graph", "loader_workers0", "vllm_nv_a"]
)
def test_the_same_step_is_inferred_without_the_marks(tmp_path, name):
    marked = graphlabel.summarize(shared(f"traces/{name}.json.gz")).steps
    inferred = graphlabel.summarize(without_marks(f"traces/{name}.json.gz", tmp_path)).steps
    assert (inferred.unit, inferred.count + inferred.warm_up.count) == ("inferred", marked.count)
    assert inferred.main.elapsed.median_ns == pytest.approx(marked.main.elapsed.median_ns, rel=0.01)


@pytest.mark.parametrize("trace", ["cases/flops/tl_h100_vit", "traces/tl_h100_qwen", "traces/tl_mi210_gpu_only"])
def test_a_single_pass_has_no_loop(tmp_path, trace):
    assert graphlabel.summarize(without_marks(f"{trace}.json.gz", tmp_path)).steps.unit == "trace"


@pytest.mark.parametrize(
    ("trace", "unit", "count"),
    [
        ("traces/ddp_resnet18.json.gz", "inferred", 5),
        ("traces/ag_train_loop.pftrace", "inferred", 3),
        ("cases/nsight/tensorrt_start_end.sqlite", "inferred", 137),
        ("cases/nsight/torch_2proc_emit_nvtx.sqlite", "trace", 2),  # Two ranks, in the middle of one pass.
    ],
)
def test_traces_that_mark_no_steps(trace, unit, count):
    steps = graphlabel.summarize(shared(trace)).steps
    assert (steps.unit, steps.count, steps.warm_up.count) == (unit, count, 0)


def test_the_only_prefill_is_shown_with_its_first_call():
    summary = graphlabel.summarize(shared("traces/vllm_nv_a.json.gz"))
    assert summary.steps.warm_up.count == 0
    assert "18.7 ms of it in a first call of aten::sort" in text_of(summary)


def test_lost_replays():
    summary = graphlabel.summarize(shared("cases/misleading/lost_replays.json.gz"))
    assert warning_counts(summary)["lost_events"] == 3
    assert (summary.steps.elapsed.mean_ns, summary.steps.breakdown.idle_ns) == (2_000_000, 0)


@pytest.mark.parametrize("to_the_end", [False, True])
def test_an_eager_trace_that_lost_records(tmp_path, to_the_end):
    trace = "traces/leimao_manual_eager.json.gz"
    on_gpu = [e for e in load_for_editing(shared(trace))["traceEvents"] if e.get("cat") in ("kernel", "gpu_memset")]
    steps = np.array_split(sorted(event["args"]["correlation"] for event in on_gpu), 7)
    low, high = (steps[4][15], np.inf) if to_the_end else (steps[3][0], steps[3][-1])
    path = edited(trace, tmp_path, lambda e: e.get("cat") != "kernel" or not low <= e["args"]["correlation"] <= high)
    summary = graphlabel.summarize(path)
    lost = len(on_gpu) - sum(
        e.get("cat") in ("kernel", "gpu_memset") for e in json.loads(path.read_text())["traceEvents"]
    )
    assert warning_counts(summary) == {"lost_events": lost}
    assert summary.steps.time_ns / summary.steps.count == pytest.approx(869_000, rel=0.01)
    assert summary.steps.elapsed.mean_ns == pytest.approx(2_600_000, rel=0.1)


def test_an_eager_and_a_graphed_run_in_one_folder():
    summary = graphlabel.summarize(
        [shared(f"traces/leimao_manual_{how}.json.gz") for how in ("eager", "graph")], jobs=1
    )
    assert warning_counts(summary)["other_run"] == 1 and summary.ranks is None


def test_two_nsight_recordings_whose_clocks_both_begin_at_zero():
    exports = [shared(f"cases/nsight/{name}.sqlite") for name in ("torch_graph_nodes", "tensorrt_start_end")]
    assert warning_counts(graphlabel.summarize(exports, jobs=1))["other_run"] == 1
