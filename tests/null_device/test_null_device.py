"""The null device itself, through torch alone. The expected values are those of CUDA's documentation."""

import ctypes
import json

import pytest
import torch

from tests import null_device
from tests.null_device import gpu, settings

pytestmark = null_device.required()


@pytest.fixture
def trace_of(tmp_path):
    def record(function):
        with torch.profiler.profile() as profiler:
            function()
        profiler.export_chrome_trace(str(tmp_path / "trace.json"))
        return json.loads((tmp_path / "trace.json").read_bytes())

    return record


def gpu_events(trace):
    events = [event for event in trace["traceEvents"] if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    return sorted(events, key=lambda event: event["ts"])


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph


def test_copies_work_and_kernels_compute_nothing():
    x = torch.tensor([1.0, 2.0]).cuda()
    assert x.clone().add_(1).tolist() == [1.0, 2.0]


def test_a_trace_has_real_kernel_names_and_says_that_it_is_simulated(trace_of):
    x = torch.ones(8, device="cuda")
    trace = trace_of(x.tanh)
    (kernel,) = gpu_events(trace)
    assert kernel["name"].startswith("void at::native::vectorized_elementwise_kernel<")
    assert "tanh_kernel_cuda" in kernel["name"]
    assert "no GPU ran" in trace["simulated"]


def test_a_products_time_repeats_and_grows_with_its_size(trace_of):
    small, large = (torch.empty(size, size, device="cuda") for size in (2048, 4096))
    events = gpu_events(trace_of(lambda: [x @ x for x in (small, small, large)]))
    first, again, eight_times_the_work = (event["dur"] for event in events)
    assert again == pytest.approx(first, abs=0.002)
    assert eight_times_the_work / first == pytest.approx(8, rel=0.01)


def test_branches_of_a_replay_overlap_and_a_join_waits_for_both(trace_of):
    side = torch.cuda.Stream()

    def branches():
        side.wait_stream(torch.cuda.current_stream())
        gpu.launch("short", ns=1000)
        with torch.cuda.stream(side):
            gpu.launch("long", ns=9000)
        torch.cuda.current_stream().wait_stream(side)
        gpu.launch("join")

    events = {event["name"]: event for event in gpu_events(trace_of(captured(branches).replay))}
    assert events["short"]["ts"] == events["long"]["ts"] < events["join"]["ts"] - 9
    assert events["short"]["tid"] != events["long"]["tid"]


def test_the_settings_change_what_a_replay_shows(trace_of):
    long_name = f"_Z1100{'k' * 1100}v"

    def nodes():
        gpu.launch(type=gpu.MEMCPY, bytes=8)
        gpu.launch(type=gpu.MEMSET, bytes=8)
        gpu.launch(long_name)
        gpu.launch("last")

    def names():
        return [event["name"] for event in gpu_events(trace_of(graph.replay))]

    graph, copy = captured(nodes), "Memcpy DtoD (Device -> Device)"
    assert names()[:2] == [copy, "Memset (Unknown)"]
    settings.copies, settings.memsets, settings.demangle_limit, settings.lost = "kernel", "kernel", 1024, [-1]
    assert names() == ["memcpy32_post", "memset32", long_name]
    settings.copies, settings.ids, settings.lost_launches = "two events", "none", 1
    trace = trace_of(graph.replay)
    assert [event["name"] for event in gpu_events(trace)][:2] == [copy, copy]
    assert "graph node id" not in json.dumps(trace) and "cudaGraphLaunch" not in json.dumps(trace)


def test_a_query_of_a_destroyed_graph_is_counted():
    from cuda.bindings import driver

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream):
        gpu.launch()
        handle = driver.cuStreamGetCaptureInfo(stream.cuda_stream)[3]
    graph.reset()
    assert driver.cuGraphGetNodes(handle)[0] == driver.CUresult.CUDA_ERROR_INVALID_VALUE
    assert gpu.take_illegal_calls() == 1


@pytest.mark.parametrize(("call", "error"), [("pinned allocation", 900), ("wait for uncaptured work", 905)])
def test_a_capture_refuses_what_nvidias_guide_says_it_refuses(call, error):
    """Through the runtime itself, since torch 2.14 allocates pinned memory in relaxed mode, where that is allowed."""
    runtime, pointer = ctypes.CDLL(None), ctypes.byref(ctypes.c_void_p())
    stream, earlier = torch.cuda.Stream(), torch.cuda.current_stream().record_event()
    assert runtime.cudaStreamBeginCapture(stream, 0) == 0
    if call == "pinned allocation":
        result = runtime.cudaHostAlloc(pointer, ctypes.c_size_t(8), 0)
    else:
        result = runtime.cudaStreamWaitEvent(stream, earlier, 0)
    assert (result, runtime.cudaStreamEndCapture(stream, pointer), runtime.cudaGetLastError()) == (error, 901, 901)
