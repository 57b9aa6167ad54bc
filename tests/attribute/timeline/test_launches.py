"""Which call launched a kernel, where correlations alone do not say."""

import pytest

from tests.attribute.made_up import label
from tests.support import cpu, gpu, launch, write_trace


def hip_launch(name, kernel, correlation, ts, tid):
    call = launch(correlation, ts + 5, "hipLaunchKernel", tid=tid)
    call["args"]["kernel"] = kernel
    return [cpu(name, ts, 20, tid=tid), call]


@pytest.fixture
def labels(tmp_path):
    def run(events):
        labelled = label(write_trace(tmp_path / "t.json", events)).labelled
        by_start = sorted(zip(labelled.trace.gpu.start.tolist(), labelled.path.tolist(), strict=True))
        return ["/".join(labelled.paths.parts[path]) for _, path in by_start], dict(labelled.warnings)

    return run


@pytest.mark.parametrize(("call_b", "kernel_a", "kernel_b"), [(2, 1, 1), (1, 1, 1), (2, 2, 2), (2, 2, 1)])
def test_on_rocm_each_kernel_goes_to_the_launch_that_names_it(labels, call_b, kernel_a, kernel_b):
    calls = hip_launch("a", "ka", 1, 1000, 1) + hip_launch("b", "kb", call_b, 1001, 2)
    later = [*hip_launch("c", "kb", 3, 1200, 1), gpu("kb", 3, 1300, 5)]
    kernels = [gpu("ka", kernel_a, 1100, 10), gpu("kb", kernel_b, 1105, 20, stream=8)]
    assert labels(calls + kernels + later) == (["a", "b", "c"], {})


def test_equal_kernels_that_share_a_correlation_need_one_stream_to_be_told_apart(labels):
    calls = hip_launch("a", "k", 1, 1000, 1) + hip_launch("b", "k", 2, 1001, 2)
    assert labels([*calls, gpu("k", 1, 1100, 10), gpu("k", 1, 1120, 10)]) == (["a", "b"], {})
    on_two = [gpu("k", 1, 1100, 10), gpu("k", 1, 1120, 10, stream=8)]
    assert labels(calls + on_two) == (["", ""], {"shared_correlation": 2})


def test_a_kernel_whose_launch_is_lost_does_not_take_another_s_label(labels):
    events = [*hip_launch("a", "ka", 1, 1000, 1), gpu("ka", 1, 1100, 10), gpu("kb", 1, 1120, 10)]
    assert labels(events) == (["a", ""], {"shared_correlation": 1})


def test_a_launch_that_spells_its_kernel_otherwise_keeps_it(labels):
    assert labels([*hip_launch("a", "_Z2kav", 1, 1000, 1), gpu("ka()", 1, 1100, 10)]) == (["a"], {})
