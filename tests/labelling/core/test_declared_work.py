"""`label(name, flops=, bytes=)`."""

import numpy as np
import pytest
import torch

import graphlabel
from graphlabel import capture, label
from graphlabel._core import frames, nvtx
from tests import null_device
from tests.labelling.support import read_trace, saved, warm_up
from tests.null_device.gpu import launch
from trace_tools.model import markers

pytestmark = null_device.required()


def declared(name):
    return [(scope.name, scope.phase, scope.meta, scope.flops, scope.bytes) for scope in saved(name).scopes]


def test_in_a_capture():
    decorated = label("decorated", bytes=np.int64(5))(launch)
    with capture(name="g") as _graph:
        with label("both", meta={"flops": "mine"}, flops=2e12, bytes=0):
            launch()
        decorated()
        decorated()
    assert declared("g") == [
        ("both", "forward", {"flops": "mine"}, 2_000_000_000_000, 0),
        *[("decorated", "forward", None, None, 5)] * 2,
    ]


def test_under_the_profiler(tmp_path):
    with graphlabel.profile(tmp_path / "trace.json"), label("a", meta={"heads": 2}, flops=3), label("b"):
        launch()
    names = [event["name"] for event in read_trace(tmp_path / "trace.json")["traceEvents"]]
    found = [(*markers.parse_label(name), markers.parse_work(name)) for name in names if name.startswith(markers.LABEL)]
    assert found == [("a", {"heads": 2}, (3, None)), ("b", None, None)]


def test_the_backward_pass_of_the_code_does_not_count_it_again():
    x = torch.ones(2, device="cuda", requires_grad=True)

    def step():
        with label("a", flops=4):
            y = x.sin()
        y.sum().backward()

    warm_up(step)
    with capture(name="g") as _graph:
        step()
    assert declared("g") == [("a", "forward", None, 4, None), ("a", "backward", None, None, None)]


def test_a_decorated_generator_counts_it_once():
    @label("a", flops=4)
    def chunks():
        for _ in range(3):
            yield launch()

    with capture(name="g") as _graph:
        list(chunks())
    assert [scope.flops for scope in saved("g").scopes] == [4, None, None]


@pytest.mark.parametrize(
    ("value", "error"),
    [(-1, ValueError), (float("nan"), ValueError), (1e30, ValueError), ("3", TypeError), (torch.tensor(3), TypeError)],
)
def test_what_is_no_amount_is_refused(value, error):
    with pytest.raises(error, match="bytes"):
        label("a", bytes=value)


def test_both_sides_use_the_same_names():
    assert (frames.WORK_KEY, nvtx.DOMAIN) == (markers.WORK_KEY, markers.NVTX_DOMAIN)
