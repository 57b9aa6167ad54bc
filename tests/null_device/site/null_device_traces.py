"""Makes every trace that torch exports say that it is simulated, and applies the settings that damage a trace.

Every process on the null device imports this as it starts, so it imports little until a trace is written.
"""

import os
import sys

SIMULATED = (
    "This trace comes from graphlabel's null device, a simulator: no GPU ran. "
    "All times, and the names of kernels that start with null_device, are made up."
)
_GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")


def mark_traces_once_torch_is_imported():
    sys.meta_path.insert(0, _ProfilerFinder())


class _ProfilerFinder:
    """An import hook that patches torch.autograd.profiler as soon as it has been loaded."""

    def find_spec(self, name, path, target=None):
        if name != "torch.autograd.profiler":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            module.profile.export_chrome_trace = _marking(module.profile.export_chrome_trace)
            # torch 2.5.0 prefers cuDNN's attention, which cudnn.cpp lacks, and has no variable that says otherwise.
            if sys.modules["torch"].__version__.startswith("2.5.0"):
                sys.modules["torch"]._C._set_sdp_use_cudnn(False)

        spec.loader.exec_module = load_and_patch
        return spec


def _marking(export):
    import functools
    import gzip
    from pathlib import Path

    @functools.wraps(export)
    def export_chrome_trace(self, path, *args, **kwargs):
        export(self, path, *args, **kwargs)
        file = Path(path)
        if file.is_file() and (data := file.read_bytes()):  # Kineto does not raise if it cannot write.
            is_compressed = data.startswith(b"\x1f\x8b")
            file.write_bytes(gzip.compress(_marked(gzip.decompress(data))) if is_compressed else _marked(data))

    return export_chrome_trace


def _marked(data):
    data = data.replace(b"still mangled: ", b"")  # See name_for_kineto in cupti/gpu_work.cpp.
    ids = os.environ.get("NULL_DEVICE_IDS", "full")
    # Those that count from the start are lost in cupti/gpu_work.cpp.
    lost = [int(position) for position in os.environ.get("NULL_DEVICE_LOST", "").split() if int(position) < 0]
    lost_launches = int(os.environ.get("NULL_DEVICE_LOST_LAUNCHES", "0"))
    hide_rng_fills = os.environ.get("NULL_DEVICE_HIDE_RNG_FILLS", "0") == "1"
    if ids != "full" or lost or lost_launches or hide_rng_fills:
        data = _damaged(data, ids, lost, lost_launches, hide_rng_fills)
    return data.replace(b"{", b'{\n  "simulated": "%s",' % SIMULATED.encode(), 1)


def _damaged(data, ids, lost, lost_launches, hide_rng_fills):
    import decimal

    import msgspec

    trace = msgspec.json.Decoder(float_hook=decimal.Decimal).decode(data)
    in_order = sorted((event for event in trace["traceEvents"] if event["ph"] == "X"), key=lambda event: event["ts"])
    gpu_events = [event for event in in_order if event.get("cat") in _GPU_CATEGORIES]
    calls = {_correlation(event): event for event in in_order if event.get("cat") in ("cuda_runtime", "cuda_driver")}
    fills = _rng_fills(gpu_events, calls) if hide_rng_fills else []
    gpu_events = [event for event in gpu_events if event not in fills]
    correlations = set(map(_correlation, gpu_events))
    launches = [call for correlation, call in calls.items() if correlation in correlations]

    for args in (event["args"] for event in gpu_events if "graph node id" in event["args"]):
        if ids == "none":
            del args["graph id"], args["graph node id"]
        elif ids == "low":
            args["graph node id"] &= 0xFFFFFFFF
    dropped = {id(event) for event in [*launches[:lost_launches], *(gpu_events[position] for position in lost)]}
    dropped |= {id(event) for fill in fills for event in (fill, calls[_correlation(fill)])}
    trace["traceEvents"] = [event for event in trace["traceEvents"] if id(event) not in dropped]
    return msgspec.json.Encoder(decimal_format="number").encode(trace)


def _correlation(event):
    return event["args"]["correlation"]


def _rng_fills(gpu_events, calls):
    """torch sets the generator's seed and offset by filling two int64 tensors, just before a capture or a replay."""
    fills = {_correlation(event): event for event in gpu_events if "FillFunctor<long>" in event["name"]}
    found, latest = [], []
    for correlation, call in calls.items():
        if call["name"] in ("cudaGraphLaunch", "cudaStreamBeginCapture"):
            found += latest[-2:]
            latest = []
        else:
            latest = [*latest, fills[correlation]] if correlation in fills else []
    return found
