"""DDP and FSDP steps, captured with their collectives, on each of two ranks."""

import collections
import concurrent.futures
import functools
import json
import re
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import graphlabel
from tests import null_device
from tests.labelling.support import about, in_fresh_process

pytestmark = null_device.required()

RANKS = 2
CAPTURES_FSDP = torch.__version__ >= "2.6"
needs_fsdp = pytest.mark.skipif(not CAPTURES_FSDP, reason="torch 2.5 cannot capture FSDP's backward")
both_wrappers = pytest.mark.parametrize("wrapper", ["ddp", pytest.param("fsdp", marks=needs_fsdp)])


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


def labelled_kernels(step):
    """The path, phase and name of each kernel of a profiled step, and the time in communication."""
    with tempfile.TemporaryDirectory() as folder:
        trace, annotated = Path(folder) / "trace.{rank}.json", Path(folder) / "annotated.json"
        with graphlabel.profile(trace):
            step()
        (trace,) = Path(folder).iterdir()
        graphlabel.annotate(trace, annotated)
        events = json.loads(annotated.read_bytes())["traceEvents"]
        communication_ns = graphlabel.summarize(trace).labels[0].comm_ns
    kernels = [event for event in events if event.get("cat") == "kernel"]
    rows = [[event["args"].get("label", ""), event["args"].get("label_phase"), event["name"]] for event in kernels]
    return {"kernels": sorted(rows, key=str), "communication_ns": communication_ns}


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
    return {"eager": eager, "replayed": labelled_kernels(graph.replay)}


def one_rank(rank, store):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", store=dist.FileStore(store, RANKS), rank=rank, world_size=RANKS)
    graphlabel.install()
    found = {"ddp": eager_and_replayed(with_ddp), "fsdp": CAPTURES_FSDP and eager_and_replayed(with_fsdp)}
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


@both_wrappers
def test_every_replayed_kernel_has_the_label_of_the_eager_one(ranks, wrapper):
    def rows(run):
        return sorted((without_c10ds_range(path), phase, name) for path, phase, name in run["kernels"])

    for rank in ranks:
        eager, replayed = rank[wrapper]["eager"], rank[wrapper]["replayed"]
        assert rows(replayed) == rows(eager)
        assert replayed["communication_ns"] == about(eager["communication_ns"]) != 0
        products = [path for path, _, name in replayed["kernels"] if "gemm" in name]
        assert ["/".join(path.split("/")[-2:]) for path in products] == 2 * ["first/up"] + 3 * ["second/up"]


@pytest.mark.xfail(strict=True, reason="a capture does not see the ranges that torch opens in C++")
@both_wrappers
def test_a_replayed_collective_has_c10ds_range_too(ranks, wrapper):
    assert ranks[0][wrapper]["replayed"]["kernels"] == ranks[0][wrapper]["eager"]["kernels"]
