"""Traces of op calls with recorded shapes, written as the profiler writes them."""

from tests.support import cpu, gpu, launch, rows_by_path, write_trace
from trace_tools.api import summarize

H100 = "NVIDIA H100 80GB HBM3"


class T:
    """A tensor argument. Any other argument is given as its value, and None as None."""

    def __init__(self, *shape, dtype="c10::BFloat16", strides=None):
        self.shape, self.dtype, self.strides = list(shape), dtype, strides or []


def op(name, *arguments, at=1000, lasts=50):
    def type_of(value):
        return "" if value is None else "ScalarList" if isinstance(value, list) else "Scalar"

    args = {
        "Input Dims": [getattr(each, "shape", []) for each in arguments],
        "Input type": [getattr(each, "dtype", None) or type_of(each) for each in arguments],
        "Input Strides": [getattr(each, "strides", []) for each in arguments],
        "Concrete Inputs": ["" if each is None or isinstance(each, T) else str(each) for each in arguments],
    }
    return cpu(name if "::" in name or name.startswith("triton") else f"aten::{name}", at, lasts, "cpu_op", args=args)


def kernel(at=1020, us=10, name="k", **details):
    """Its launch is at `at`, which is its correlation too."""
    return [launch(at, at), gpu(name, at, 100 * at, us, **details)]


def summary(folder, events, card=H100, **options):
    trace = write_trace(folder / "trace.json", events, deviceProperties=[{"id": 0, "name": card}])
    return summarize(trace, roofline=True, **options)


def total(folder, events, **options):
    return rows_by_path(summary(folder, events, **options))[()]
