"""What graphlabel assumes of CUDA and CUPTI beyond their documentation. See docs/reference/gpu-status.md."""

import time

import pytest
import torch
from cuda.bindings import driver

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import column, in_fresh_process, paths, profiled, read_trace, saved, saved_graphs, warm_up


def test_record_parallel_branches(recordings):
    """Nodes of side streams are listed in the order in which they were added. The trace is worth keeping."""
    x, streams = torch.ones(1 << 16).cuda(), [torch.cuda.Stream() for _ in range(3)]
    functions = {"sin": torch.sin, "exp": torch.exp, "tanh": torch.tanh}

    def step():
        for stream in streams:
            stream.wait_stream(torch.cuda.current_stream())
        for _ in range(4):
            for stream, (name, function) in zip(streams, functions.items(), strict=True):
                with label(name), torch.cuda.stream(stream):
                    function(x)
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)

    warm_up(step)
    with graphlabel.profile(trace := recordings / "branches.json.gz"):
        with capture(name="g") as graph:
            step()
        for _ in range(5):
            graph.replay()
    nodes = zip(saved("g").nodes, paths(saved("g")), strict=True)
    kernels = [(node.name, path) for node, path in nodes if node.kind == "kernel" and path]
    assert [path for _, path in kernels] == [*functions] * 4
    assert all(path in name.lower() for name, path in kernels)
    assert {name: column(graphlabel.summarize(trace).to_dict())[name] for name in functions} == dict.fromkeys(
        functions, 20
    )


def test_no_profile_loses_its_first_kernels_or_shows_ours():
    """The loss grows with each profile of a process, and with the time for which the GPU was idle before it."""
    x = torch.ones(1).cuda()

    def step():
        for name in "abcde":
            with label(name):
                x.add_(1)

    step()
    for _ in range(8):
        time.sleep(0 if null_device.is_active() else 1)
        summary = profiled(step)
        assert (column(summary), summary["warnings"]) == (dict.fromkeys("abcde", 1), [])


def test_a_large_graph_has_every_label_and_costs_no_more_per_label():
    """Past 1,000 nodes, labels rest on what the driver says of the ends of streams. The costs are printed."""
    x, y, side = torch.ones(1).cuda(), torch.ones(1).cuda(), torch.cuda.Stream()
    rounds = 200 if null_device.is_active() else 5000

    def branches():
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with label("sin"):
            x.sin_()
        with label("exp"), torch.cuda.stream(side):
            y.exp_()
        main.wait_stream(side)
        with label("tanh"), torch.cuda.stream(side):  # With no new wait.
            y.tanh_()
        main.wait_stream(side)
        with label("cos"):
            x.cos_()

    branches()
    with capture(name="g") as _graph:
        for part in range(1, 6):
            start = time.perf_counter()
            for _ in range(rounds):
                branches()
            each = (time.perf_counter() - start) / (4 * rounds)
            print(f"up to {4 * rounds * part} nodes: {each * 1e6:.1f} µs for a label and its launch")
    kernels = [(node.name, path) for node, path in zip(saved("g").nodes, paths(saved("g")), strict=True) if path]
    assert [path for _, path in kernels] == ["sin", "exp", "tanh", "cos"] * 5 * rounds
    assert all(path in name.lower() for name, path in set(kernels))


def fail_a_capture():
    x = torch.ones(1).cuda()
    with pytest.raises(RuntimeError), capture(stream=torch.cuda.Stream()), label("a"), label("b"):
        (x + 1).item()
    return [graph.name for graph in saved_graphs()]


def test_a_capture_that_fails_inside_a_label():
    """In a process of its own, so that whatever a real driver leaves behind cannot fail the other tests."""
    assert in_fresh_process(fail_a_capture) == []


def without_rng_fills(counts, replays):
    """An older torch launches two kernels for the random generator before each replay, under no label."""
    assert counts.get("", 0) <= 2 * replays
    return {path: count for path, count in counts.items() if path}


def cublas():
    x = torch.randn(256, 256).cuda()
    return lambda: x @ x


def cudnn():
    convolution, x = torch.nn.Conv2d(16, 16, 3).cuda(), torch.randn(4, 16, 32, 32).cuda()
    return lambda: convolution(x)


def triton():
    function, x = torch.compile(lambda x: x.sin() + 1), torch.randn(1024).cuda()
    return lambda: function(x)


def assert_names_match(step, trace):
    warm_up(step)
    with capture(name="g") as graph, label("a"):
        step()
    with graphlabel.profile(trace):
        for _ in range(3):
            graph.replay()
    shown = {event["name"] for event in read_trace(trace)["traceEvents"] if event.get("cat") == "kernel"}
    kernels = [node for node in saved("g").nodes if node.kind == "kernel"]
    assert kernels
    assert [node.name for node in kernels if not {node.name, node.raw_name} & shown] == []
    assert set(without_rng_fills(column(graphlabel.summarize(trace).to_dict()), 3)) == {"a"}


@pytest.mark.parametrize("library", [cublas, cudnn, triton])
def test_node_names_are_those_in_the_trace(library, tmp_path):
    assert_names_match(library(), tmp_path / "t.json")


@pytest.mark.real_gpu
def test_nccl_node_names(tmp_path):
    """The null device makes these names up, so only real GPUs can answer."""
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL launches no kernel on one GPU")
    tensors = [torch.ones(1 << 16, device=f"cuda:{rank}") for rank in range(2)]
    peer = torch.cuda.Stream(1)

    def step():
        peer.wait_stream(torch.cuda.current_stream())
        torch.cuda.nccl.all_reduce(tensors, streams=[torch.cuda.current_stream(), peer])
        torch.cuda.current_stream().wait_stream(peer)

    assert_names_match(step, tmp_path / "t.json")


SIZES = (4, 4096, 1 << 20, 1 << 26)


def copies_and_memsets(profile_first, trace):
    pairs = {size: [torch.ones(size, dtype=torch.uint8).cuda() for _ in range(2)] for size in SIZES}

    def step():
        for size, (source, target) in pairs.items():
            with label(f"copy {size}"):
                target.copy_(source)
            with label(f"memset {size}"):  # `zero_()` would be a kernel.
                (status,) = driver.cuMemsetD8Async(target.data_ptr(), 0, size, torch.cuda.current_stream().cuda_stream)
                assert not status

    profiled(step) if profile_first else step()
    with capture(name="g") as graph:
        step()
    with graphlabel.profile(trace):
        for _ in range(5):
            graph.replay()
    return [(node.kind, node.bytes, node.id is not None) for node in saved("g").nodes]


@pytest.mark.parametrize("profile_first", [False, True])
def test_copies_and_memsets_in_whatever_form_they_show(profile_first, recordings):
    """The form depends on whether a profiler ran before the capture. The null device plays the two hardest."""
    trace = recordings / f"copies_{'after' if profile_first else 'before'}_a_profile.json.gz"
    forms = {"copies": "two nodes"} if profile_first else {"copies": "kernel", "memsets": "kernel"}
    nodes = in_fresh_process(copies_and_memsets, profile_first, str(trace), **null_device.variables(**forms))
    assert [node[:2] for node in nodes] == [[kind, size] for size in SIZES for kind in ("memcpy", "memset")]
    summary = graphlabel.summarize(trace).to_dict()
    counts = without_rng_fills(column(summary), 5)
    assert set(counts) == {f"{name} {size}" for name in ("copy", "memset") for size in SIZES}
    assert set(counts.values()) <= {5, 10}  # One may show twice.
    if nodes[0][2] and torch.__version__ >= (2, 12):
        assert summary["sources"]["id"] >= 5 * len(nodes)
