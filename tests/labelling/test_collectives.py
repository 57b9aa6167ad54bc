"""DDP and FSDP steps, captured with their collectives, on each of two ranks."""

import collections
import concurrent.futures
import contextlib
import functools
import json
import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn

import graphlabel
from graphlabel._capture import node_counts
from graphlabel._hooks import collectives as collective_hooks
from tests import null_device
from tests.labelling.support import about, in_fresh_process, saved, saved_graphs

pytestmark = null_device.required()

RANKS = 2
CAPTURES_FSDP = torch.__version__ >= "2.6"
#: In a capture, torch 2.5 gives nothing to wait on for a send.
CAPTURES_SEND = torch.__version__ >= "2.6"
needs_fsdp = pytest.mark.skipif(not CAPTURES_FSDP, reason="torch 2.5 cannot capture FSDP's backward")
WRAPPERS = ["ddp", "large ddp", *(pytest.param(name, marks=needs_fsdp) for name in ("fsdp", "large fsdp"))]


def model():
    def block():
        return nn.Sequential(collections.OrderedDict(up=nn.Linear(64, 64, bias=False), act=nn.Tanh()))

    return nn.Sequential(collections.OrderedDict(first=block(), second=block())).cuda()


def with_ddp(model):
    return nn.parallel.DistributedDataParallel(model)


def with_fsdp(model):
    from torch.distributed._composable.fsdp import fully_shard

    for module in (model.first, model.second, model):
        fully_shard(module)
    return model


def phase(event):
    """An eager trace does not prove the phase of the kernel that fills backward's first gradient."""
    return event["args"].get("label_phase", "forward")


def labelled_kernels(step):
    """The path, phase and name of each kernel of a profiled step, and what is known of its collectives."""
    with tempfile.TemporaryDirectory() as folder:
        trace, annotated = Path(folder) / "trace.{rank}.json", Path(folder) / "annotated.json"
        with graphlabel.profile(trace):
            step()
        (trace,) = Path(folder).iterdir()
        graphlabel.annotate(trace, annotated)
        events = json.loads(annotated.read_bytes())["traceEvents"]
        total = graphlabel.summarize(trace, roofline=True).to_dict()["labels"][0]
        shapes = graphlabel.summarize(trace, by="shape").labels
    kernels = [event for event in events if event.get("cat") == "kernel"]
    rows = [[event["args"].get("label", ""), phase(event), event["name"]] for event in kernels]
    return {
        "kernels": sorted(rows, key=str),
        "communication_ns": total["comm_ns"],
        "bytes": [total["comm_bytes"], total["bus_bytes"]],
        "shapes": sorted(row.path[0] for row in shapes if len(row.path) == 1 and "ranks" in row.path[0]),
    }


def eager_and_replayed(wrap):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):  # DDP must be set up on a side stream, and needs 11 steps before a capture.
        wrapped, x = wrap(model()), torch.ones(8, 64, device="cuda")

    def step():
        wrapped.zero_grad()
        with graphlabel.label("forward"):
            loss = wrapped(x).sum()
        with graphlabel.label("backward"):
            loss.backward()

    with torch.cuda.stream(stream):
        for _ in range(11):
            step()
        eager = labelled_kernels(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    groups = {node.collective.group for each in saved_graphs() for node in each.nodes if node.collective}
    return {"eager": eager, "replayed": labelled_kernels(graph.replay), "groups": sorted(groups)}


def every_collective():
    """The nodes of a capture of each kind of collective, without graphlabel and with it."""
    x, whole = torch.ones(64, device="cuda"), torch.ones(64 * RANKS, device="cuda")
    peer = 1 - dist.get_rank()

    def step():
        with graphlabel.label("sync"):
            dist.all_reduce(x)
            dist.broadcast(x, 0)
            dist.all_gather_into_tensor(whole, x)
            dist.all_gather(list(whole.chunk(RANKS)), x)
            dist.reduce_scatter_tensor(x, whole)
        with graphlabel.label("start"):
            work = dist.all_reduce(whole, async_op=True)
        with graphlabel.label("meanwhile"):
            x.add_(1)
        work.wait()
        if CAPTURES_SEND:
            with graphlabel.label("pair"):
                dist.isend(x, peer).wait()
        x.mul_(2)

    def captured(name):
        with graphlabel.capture(name=name, capture_error_mode="thread_local") as graph:
            step()
        return graph, [(node.name, node.deps) for node in saved(name).nodes]

    step()
    eager = labelled_kernels(step)
    with mock.patch.object(collective_hooks, "observing", contextlib.ExitStack):
        unobserved = captured("unobserved")[1]
    graph, observed = captured("observed")
    return {"eager": eager, "replayed": labelled_kernels(graph.replay), "nodes": [unobserved, observed]}


def one_rank(rank, store):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", store=dist.FileStore(store, RANKS), rank=rank, world_size=RANKS)
    graphlabel.install()
    found = {"ddp": eager_and_replayed(with_ddp), "fsdp": CAPTURES_FSDP and eager_and_replayed(with_fsdp)}
    node_counts.SMALL_GRAPH = 0  # As in a graph of a real size.
    found["large ddp"] = eager_and_replayed(with_ddp)
    found["large fsdp"] = CAPTURES_FSDP and eager_and_replayed(with_fsdp)
    found["every"] = every_collective()
    dist.destroy_process_group()
    return found


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    store = str(tmp_path_factory.mktemp("ranks") / "store")
    with concurrent.futures.ThreadPoolExecutor(RANKS) as pool:
        start = functools.partial(
            in_fresh_process, one_rank, **null_device.variables(devices=RANKS, hide_rng_fills=True)
        )
        return list(pool.map(start, range(RANKS), [store] * RANKS))


def collectives(run):
    found = ((path, phase, re.match(r"ncclDevKernel_([A-Za-z]+)", name)) for path, phase, name in run["kernels"])
    return [(without_c10ds_range(path), phase, match[1]) for path, phase, match in found if match]


def without_c10ds_range(path):
    """torch opens a range such as `nccl:all_reduce` in C++."""
    return re.sub("/nccl:[a-z_]+$", "", path)


def test_ddps_all_reduce_is_under_the_backward_call(ranks):
    for rank in ranks:
        assert collectives(rank["ddp"]["replayed"]) == [("backward", "backward", "AllReduce")]


@needs_fsdp
def test_each_of_fsdps_collectives_is_under_the_range_that_names_its_module(ranks):
    """FSDP gathers a module's weights before its forward and before its backward, and then scatters its gradients."""
    expected = [
        (f"FSDP::{step} ({module})", phase, kind)
        for module in ("first", "second")
        for step, phase, kind in [
            ("all_gather", "forward", "AllGather"),
            ("all_gather", "backward", "AllGather"),
            ("post_backward_reduce", "backward", "ReduceScatter"),
        ]
    ]
    for rank in ranks:
        found = collectives(rank["fsdp"]["replayed"])
        assert sorted((path.split("/")[-1], phase, kind) for path, phase, kind in found) == sorted(expected)
        assert [path.split("/")[1] for path, phase, _ in found if phase == "forward"] == ["first", "second"]


@pytest.mark.parametrize("step", [*WRAPPERS, "every"])
def test_every_replayed_kernel_has_the_label_of_the_eager_one(ranks, step):
    for rank in ranks:
        eager, replayed = rank[step]["eager"], rank[step]["replayed"]
        assert replayed["kernels"] == eager["kernels"]
        assert any("/nccl:" in path for path, _, _ in replayed["kernels"])
        assert replayed["communication_ns"] == about(eager["communication_ns"]) != 0


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_products_are_under_their_modules(ranks, wrapper):
    products = [path for path, _, name in ranks[0][wrapper]["replayed"]["kernels"] if "gemm" in name]
    assert ["/".join(path.split("/")[-2:]) for path in products] == 2 * ["first/up"] + 3 * ["second/up"]


@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch 2.5 gives an eager collective no size")
@pytest.mark.parametrize("step", [*WRAPPERS, "every"])
def test_a_replayed_collective_has_the_name_and_size_of_the_eager_one(ranks, step):
    eager, replayed = ranks[0][step]["eager"], ranks[0][step]["replayed"]
    assert (replayed["bytes"], replayed["shapes"]) == (eager["bytes"], eager["shapes"])


def test_the_size_and_group_of_ddps_all_reduce(ranks):
    """Two weights of 64 by 64 floats. On two ranks, an all-reduce's bus bytes are its size."""
    assert ranks[0]["ddp"]["replayed"]["bytes"] == [2 * 64 * 64 * 4] * 2
    assert ranks[0]["ddp"]["groups"] == ["0"]


def test_observing_collectives_changes_no_node_or_edge(ranks):
    unobserved, observed = ranks[0]["every"]["nodes"]
    assert observed == unobserved
