"""What graphlabel assumes of CUDA and CUPTI beyond their documentation. See docs/reference/gpu-status.md."""

import time

import pytest
import torch

import graphlabel
from graphlabel import capture, label
from tests.labelling.support import column, in_fresh_process, paths, profiled, read_trace, saved, saved_graphs, warm_up


def test_record_parallel_branches(tmp_path):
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
    with graphlabel.profile(trace := tmp_path / "branches.json.gz"):
        with capture(name="g") as graph:
            step()
        for _ in range(5):
            graph.replay()
    print("recorded", trace)
    nodes = zip(saved("g").nodes, paths(saved("g")), strict=True)
    kernels = [(node.name, path) for node, path in nodes if node.kind == "kernel" and path]
    assert [path for _, path in kernels] == [*functions] * 4
    assert all(path in name.lower() for name, path in kernels)
    assert {name: column(graphlabel.summarize(trace).to_dict())[name] for name in functions} == dict.fromkeys(
        functions, 20
    )


@pytest.mark.real_gpu
def test_the_cost_of_counting():
    """Prints it by graph size. If it grows with the graph, counting at each boundary is quadratic."""
    x = torch.ones(1).cuda()
    x.add_(1)
    with capture(name="g") as _graph:
        for size in range(10_000, 100_001, 10_000):
            for _ in range(10_000):
                x.add_(1)
            start = time.perf_counter()
            for _ in range(100):
                with label("empty"):
                    pass
            print(f"{size} nodes: {(time.perf_counter() - start) / 200 * 1e6:.1f} µs per boundary")
    assert sum(node.kind == "kernel" for node in saved("g").nodes) == 100_000


def fail_a_capture():
    x = torch.ones(1).cuda()
    with pytest.raises(RuntimeError), capture(stream=torch.cuda.Stream()), label("a"), label("b"):
        (x + 1).item()
    return [graph.name for graph in saved_graphs()]


def test_a_capture_that_fails_inside_a_label():
    """In a process of its own, because torch's allocator and generator do not recover."""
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


def copies_and_memsets(profile_first):
    pairs = {size: [torch.ones(size, dtype=torch.uint8).cuda() for _ in range(2)] for size in SIZES}

    def step():
        for size, (source, target) in pairs.items():
            with label(f"copy {size}"):
                target.copy_(source)
            with label(f"zero {size}"):
                target.zero_()

    profiled(step) if profile_first else step()
    with capture() as graph:
        step()
    return column(profiled(graph.replay, 5))


@pytest.mark.parametrize("profile_first", [False, True])
def test_copies_and_memsets_in_whatever_form_they_show(profile_first):
    counts = without_rng_fills(in_fresh_process(copies_and_memsets, profile_first), 5)
    assert set(counts) == {f"{name} {size}" for name in ("copy", "zero") for size in SIZES}
    # A trace may lose its first record, or show a copy twice.
    assert all(4 <= count <= 10 for count in counts.values())
