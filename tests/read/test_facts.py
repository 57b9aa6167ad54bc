"""What a trace says besides its events, other devices' traces, and times that look impossible."""

import gzip
import json
import resource

import pytest

import graphlabel
from tests.read.nsight_exports import Rows
from tests.read.test_nsight_real import export, own_figures, traces
from tests.support import ROOT, cpu, gpu, launch, run, warning_counts, write_trace
from trace_tools.model.trace import AnnotatedCopy, Collective, Device, Role

CASES = ROOT / "tests/read/cases"


def test_the_header(tmp_path):
    device = {"id": 3, "name": "NVIDIA H100 PCIe", "computeMajor": 9, "computeMinor": 0, "numSms": 114}
    header = {"distributedInfo": {"rank": 7}, "deviceProperties": [device], "simulated": "Made up."}
    path = write_trace(tmp_path / "t.json", [launch(1, 5), gpu("k", 1, 10, 2)], **header)
    (trace,) = traces(path)
    assert (trace.rank, trace.note, trace.process, trace.annotated) == (7, "Made up.", "100", None)
    assert trace.devices == (Device(3, "NVIDIA H100 PCIe", (9, 0), 114),)
    graphlabel.annotate(path, tmp_path / "copy.json")
    assert traces(tmp_path / "copy.json")[0].annotated == AnnotatedCopy(modules=False, ops_as_modules=False)


@pytest.mark.parametrize("nonsense", [None, 3.5, [1, "x"], {"rank": True}, {"rank": -1}])
def test_a_header_that_makes_no_sense_states_nothing(tmp_path, nonsense):
    header = dict.fromkeys(["distributedInfo", "deviceProperties", "simulated"], nonsense)
    (trace,) = traces(write_trace(tmp_path / "t.json", [], **header))
    assert (trace.rank, trace.devices, trace.note) == (None, (), "")


def test_the_calls_that_wait_for_the_gpu(tmp_path):
    waits = ["cudaStreamSynchronize", "hipDeviceSynchronize", "cuCtxSynchronize", "cudaMemcpy", "hipMemcpyWithStream"]
    waits += ["cudaFree", "cuMemcpyDtoH_v2"]
    others = ["cudaMemcpyAsync", "cudaStreamWaitEvent", "cudaEventQuery", "cudaFreeAsync", "cudaGraphAddMemcpyNode"]
    others += ["urEnqueueUSMMemcpy"]
    events = [launch(n, 10 * n, name) for n, name in enumerate(waits + others, 1)]
    (trace,) = traces(write_trace(tmp_path / "t.json", events))
    assert [trace.names[name] for name in trace.cpu[Role.SYNC].name] == waits


def names_of(trace, role):
    return [trace.names[name] for name in trace.cpu[role].name]


def test_a_trace_holds_every_call_once_and_the_overhead(tmp_path):
    calls = ["cudaLaunchKernel", "cudaEventQuery", "cudaStreamSynchronize"]
    events = [launch(n, 10 * n, name) for n, name in enumerate(calls, 1)]
    events.append(cpu("Lazy Function Loading", 10, 1, "overhead", pid=-1, tid=0))
    (trace,) = traces(write_trace(tmp_path / "t.json", events))
    assert [trace.names[name] for name in trace.calls.name] == ["cudaLaunchKernel"]
    assert names_of(trace, Role.OTHER_CALL) == ["cudaEventQuery"]
    assert names_of(trace, Role.OVERHEAD) == ["Lazy Function Loading"]


def test_a_trace_holds_the_os_calls_of_threads_that_call_cuda(tmp_path):
    with Rows(tmp_path / "t.sqlite") as rows:
        rows.launched("k", 1, 100, 10)
        rows.os_call("fwrite", 200, 300)
        rows.tid = 101
        rows.os_call("poll", 0, 300)
    assert names_of(traces(tmp_path / "t.sqlite")[0], Role.OS_CALL) == ["fwrite"]
    assert names_of(traces(export("graph_level_mixed"))[0], Role.OVERHEAD) == ["Lazy Function Loading"]


def test_a_trace_holds_inputs_and_collectives(tmp_path):
    inputs = {"Input Dims": [[2, 3]], "Input type": ["float"], "Input Strides": [[1, 2]], "Concrete Inputs": [""]}
    sizes = {"Collective name": "allreduce", "In msg nelems": 6, "Out msg nelems": 12, "Group size": 8, "dtype": "Half"}
    events = [cpu("aten::t", 1, 5, "cpu_op", args=inputs), gpu("k", 1, 10, 1), gpu("nccl", 2, 20, 1, args=sizes)]
    (trace,) = traces(write_trace(tmp_path / "t.json", events))
    assert list(map(json.loads, trace.op_inputs[trace.cpu[Role.OP].inputs[0]])) == list(inputs.values())
    assert (trace.gpu.collective.tolist(), trace.collectives) == ([-1, 0], (Collective(*sizes.values()),))


@pytest.mark.parametrize("category", ["xpu_runtime", "xpu_driver", "privateuse1_runtime", "privateuse1_driver"])
def test_launches_on_other_devices(tmp_path, category):
    (tmp_path / "t.json").write_text((CASES / "xpu.json").read_text().replace("xpu_runtime", category))
    summary = graphlabel.summarize(tmp_path / "t.json")
    assert (own_figures(summary), summary.warnings) == ({("attn",): (1, 10_000)}, ())


def test_a_device_that_cannot_be_read_is_named(tmp_path):
    mtia = write_trace(
        tmp_path / "t.json", [cpu("runFunction", 1, 5, "mtia_runtime"), cpu("j", 9, 5, "mtia_ccp_events")]
    )
    for path, device in [(CASES / "ascend.json", "Ascend"), (mtia, "MTIA")]:
        (warning,) = graphlabel.summarize(path).warnings
        assert device in warning.message and "CUDA" not in warning.message
    frame = cpu("torch/mtia/__init__.py(9): is_available", 1, 5, "python_function")
    assert warning_counts(graphlabel.summarize(write_trace(tmp_path / "t.json", [frame]))) == {"no_gpu_events": 1}


def test_a_kernel_that_outlasts_many_later_ones_is_left_out():
    summary = graphlabel.summarize(CASES / "overlong_duration.json")
    assert own_figures(summary) == {("attn",): (10, 300_000_000), ("copy",): (9, 900_000)}
    assert warning_counts(summary) == {"overlong_event": 1}


def replays(long_duration):
    for replay in range(1, 9):
        yield launch(replay, 1000 * replay, "cudaGraphLaunch")
        yield gpu("long", replay, 1000 * replay + 5, long_duration if replay == 3 else 1)
        yield from (gpu("short", replay, 1000 * replay + 10 * n, 5) for n in range(1, 21))


LONG = {
    "beside its own replay's branches": (list(replays(500)), 0),
    "over later replays": (list(replays(2500)), 1),
    "on another stream": ([*replays(1), launch(99, 900), gpu("nccl", 99, 950, 9000, stream=8)], 0),
    "on another device": ([*replays(1), launch(99, 900), gpu("nccl", 99, 950, 9000, device=1)], 0),
    "over the next few": ([*replays(1), launch(99, 900), gpu("early start", 99, 950, 90)], 0),
    "no longer than its kernel usually is": ([*replays(1), gpu("k", 98, 20_000, 8000), gpu("k", 99, 950, 9000)], 0),
    "launched last": ([*replays(1), launch(99, 900), gpu("k", 99, 950, 9000)], 1),
}


@pytest.mark.parametrize("case", LONG)
def test_which_long_kernels_are_impossible(tmp_path, case):
    events, count = LONG[case]
    assert traces(write_trace(tmp_path / "t.json", events))[0].warnings["overlong_event"] == count


def test_a_tiny_trace_may_start_at_zero(tmp_path):
    assert own_figures(graphlabel.summarize(CASES / "starts_at_zero.json")) == {(): (3, 540_000)}
    long_first = [gpu("k", 1, 0, 50_000), gpu("k", 2, 50_001, 1), gpu("k", 3, 50_003, 1)]
    assert own_figures(graphlabel.summarize(write_trace(tmp_path / "t.json", long_first))) == {(): (3, 50_002_000)}
    in_range = [cpu("a", 0, 700), launch(1, 600), gpu("k", 1, 620, 10)]
    assert own_figures(graphlabel.summarize(write_trace(tmp_path / "t.json", in_range))) == {("a",): (1, 10_000)}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("padding", [b"\0", b"\n" + bytes(1 << 20) + b"\n"], ids=["one", "many"])
@pytest.mark.parametrize("text", ["%s", '{"traceEvents": %s}', '{"traceEvents": %s, "n": 1}'])
def test_zeros_may_follow_a_whole_trace(tmp_path, text, padding, pack):
    (tmp_path / "t").write_bytes(pack((text % json.dumps([launch(1, 5), gpu("k", 1, 10, 2)])).encode() + padding))
    summary = graphlabel.summarize(tmp_path / "t")
    assert (own_figures(summary), summary.warnings) == ({(): (1, 2000)}, ())


def test_a_60_mb_kernel_name_fits_in_2_gb(tmp_path):
    path = write_trace(tmp_path / "t.json", [launch(1, 5), gpu("k" * 60_000_000, 1, 10, 2)])
    done = run("summarize", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)))
    assert (done.returncode, done.stderr) == (0, "")
    assert "2.00 µs" in done.stdout and len(done.stdout) < 10_000
