"""Traces with dims and types but no `Concrete Inputs`: a figure where the shapes prove it, and else none."""

import pytest

from tests.analyse.roofline.calls import T, kernel, op, total
from tests.support import cpu, rows_by_path, shared
from trace_tools.api import summarize

IMAGE, WEIGHT, HALVED, SAME = T(2, 3, 8, 8), T(5, 3, 3, 3), T(2, 5, 4, 4), T(2, 5, 8, 8)
#: Each of the 2×5×4×4 outputs is a dot product of 3×3×3 numbers.
FORWARD = 2 * 160 * 27


def old(name, *arguments, **when):
    event = op(name, *arguments, **when)
    del event["args"]["Concrete Inputs"]
    return event


def forward(at):
    return [old("cudnn_convolution", IMAGE, WEIGHT, [1], [2], [1], 1, at=at), *kernel(at + 20)]


def backward(at, gradient=HALVED):
    return [old("convolution_backward", gradient, IMAGE, WEIGHT, [0], [2], at=at), *kernel(at + 20)]


@pytest.mark.parametrize(
    ("events", "flops"),
    [
        (forward(1000) + backward(2000), FORWARD),
        (forward(1000), 0),
        (forward(1000) + forward(1500) + backward(2000), 0),
        (forward(1000) + forward(1500) + backward(2000) + backward(2500, SAME), 0),
    ],
    ids=["one backward", "none", "one of two has none", "two that disagree"],
)
def test_a_convolutions_output_has_the_shape_of_its_gradient(tmp_path, events, flops):
    assert total(tmp_path, events)["flops"] == flops


def test_each_gradient_that_has_an_op_of_its_own_counts(tmp_path):
    whole = old("cudnn_convolution_backward", IMAGE, HALVED, WEIGHT, [1], at=1000, lasts=200)
    of_weight = [old("cudnn_convolution_backward_weight", [5], HALVED, IMAGE, at=1001), *kernel(1020)]
    of_input = [old("cudnn_convolution_backward_input", [2], HALVED, WEIGHT, at=1101), *kernel(1120)]
    assert total(tmp_path, [whole, *of_weight])["flops"] == FORWARD
    assert total(tmp_path, [whole, *of_weight, *of_input])["flops"] == 2 * FORWARD
    assert total(tmp_path, of_weight)["flops"] == 0


def test_resnet_50_has_its_published_count():
    rows = rows_by_path(summarize(shared("traces/kineto_2021_06.json.gz"), by="op", roofline=True))
    # torchvision gives 4.09e9 multiply-adds per image. The trace has 6 steps of 32 images.
    assert rows["aten::cudnn_convolution",]["flops"] == pytest.approx(2 * 4.09e9 * 32 * 6, rel=0.002)
    assert rows["aten::cudnn_convolution_backward_weight",]["flops"] == rows["aten::cudnn_convolution",]["flops"]


@pytest.mark.parametrize(("keys", "flops"), [(16, 2 * 2 * 8 * 16 * (4 + 4)), (8, 0)])
def test_attention_needs_to_know_whether_it_is_causal_only_if_it_is_square(tmp_path, keys, flops):
    q, k = T(1, 2, 8, 4), T(1, 2, keys, 4)
    assert (
        total(tmp_path, [old("_scaled_dot_product_flash_attention", q, k, k, 0.0, False), *kernel()])["flops"] == flops
    )


def collective(op_name, tensors, range_name, on_range):
    inputs = {"Input Dims": [on_range.shape], "Input type": [on_range.dtype]}
    calls = [old(op_name, *tensors, at=1000, lasts=90), old("record_param_comms", 1, at=1001, lasts=80)]
    calls[1]["name"] = "record_param_comms"
    kernels = [*kernel(1020, name="ncclKernel"), *kernel(1030, name="ncclKernel")]
    return [*calls, cpu(range_name, 1002, 70, args=inputs), *kernels]


@pytest.mark.parametrize(
    ("events", "size"),
    [
        (collective("c10d::allreduce_", [], "nccl:all_reduce", T(100)), 200),
        (collective("c10d::_allgather_base_", [T(800), T(100)], "nccl:_all_gather_base", T(100)), 1600),
        (collective("c10d::allgather_", [], "nccl:all_gather", T(100)), 0),
    ],
    ids=["from its range", "from its op", "only a shard is known"],
)
def test_a_collective_has_a_size_but_no_bus_bandwidth(tmp_path, events, size):
    row = total(tmp_path, events)
    assert (row["comm_bytes"], row["bus_bytes"]) == (size, 0)


def test_a_nsight_export_gets_its_own_advice_on_shapes():
    found = summarize(shared("cases/nsight/torch_graph_nodes.sqlite"), roofline=True).warnings
    assert ["emit_nvtx(record_shapes=True)" in each.message for each in found if "shapes" in each.code] == [True]
