"""Adds GPU events to the traces that the real profiler exports.

Each launch leaves a numbered CPU event in the profile. On export that becomes a `cuda_runtime` event, and the GPU
events that it stands for are laid out after it.
"""

import contextlib
import decimal
import functools
import itertools
from pathlib import Path

import msgspec
import torch

from .graphs import CHILD, CONDITIONAL, KERNEL, MEMCPY, MEMSET, Node
from .settings import settings

SIMULATED = "This trace comes from graphlabel's test simulator: no GPU ran, and the kernels and times are made up."
_PREFIX = "simulated.launch:"
_LATENCY_NS, _GAP_NS, _FIRST_STREAM = 6000, 700, 7
_CALLS = {KERNEL: "cudaLaunchKernel", MEMCPY: "cudaMemcpyAsync", MEMSET: "cudaMemsetAsync"}

_correlations = itertools.count(1)
_launches = {}


@contextlib.contextmanager
def launching(call, nodes, exec_id=0, stream=0):
    if not torch.autograd.profiler._is_profiler_enabled:
        yield
        return
    correlation = next(_correlations)
    _launches[correlation] = call, nodes, exec_id, stream
    with torch._C._profiler._RecordFunctionFast(f"{_PREFIX}{correlation}"):
        yield


def note_launch(node, stream):
    with launching(_CALLS.get(node.type, "cudaLaunchHostFunc"), [node], stream=stream.cuda_stream):
        pass


def _shown(node):
    """The (category, name, args) of each event that a graph node gives."""
    as_kernel = {"grid": [1, 1, 1], "block": [256, 1, 1]}
    if node.type == KERNEL:
        readable = node.name.startswith("_Z") and len(node.name) <= settings.demangle_limit
        name = torch._C._demangle(node.name) if readable else node.name
        return [("kernel", name, {"grid": node.grid, "block": node.block})]
    if node.type == MEMCPY:
        copy = ("gpu_memcpy", "Memcpy DtoD (Device -> Device)", {"bytes": node.bytes})
        forms = {"event": [copy], "two events": [copy, copy], "kernel": [("kernel", "memcpy32_post", as_kernel)]}
        return forms[settings.copies if node.handle else "event"]
    if node.type == MEMSET and node.handle and settings.memsets == "kernel":
        return [("kernel", "memset32", as_kernel)]
    return [("gpu_memset", "Memset (Device)", {"bytes": node.bytes})] if node.type == MEMSET else []


def _schedule(nodes, start, lanes, spare_ids, top_level=True):
    """Yields (start, lane, id, node, event) as early as dependencies allow, and returns when the last one ends.

    Lanes are the replay's own streams: as on a GPU, they say nothing about the captured ones.
    """
    ends = {}
    for number, node in enumerate(nodes):
        at = max((ends[dep] for dep in node.deps), default=start)
        if node.type in (CHILD, CONDITIONAL):  # A loop's body shows once.
            at = yield from _schedule(node.body.nodes, at, lanes, spare_ids, top_level=False)
        for event in _shown(node):
            lane = next((lane for lane, free in enumerate(lanes) if free <= at), len(lanes))
            yield at, lane, number if top_level else next(spare_ids), node, event
            at += node.ns + _GAP_NS
            lanes[lane : lane + 1] = [at]
        ends[node] = at
    return max(ends.values(), default=start)


def _microseconds(ns):
    return decimal.Decimal(ns).scaleb(-3)


def _gpu_events(launch, correlation, free_at):
    _, nodes, exec_id, stream = _launches[correlation]
    start = max(int(launch["ts"] * 1000) + _LATENCY_NS, free_at.get(stream, 0))
    for at, lane, number, node, (category, name, args) in _schedule(nodes, start, [], itertools.count(len(nodes))):
        track = _FIRST_STREAM + (100 + lane if lane else stream)
        args = {"device": 0, "context": 1, "stream": track, "correlation": correlation, **args}
        if settings.ids != "none":
            high = exec_id << 32 if settings.ids == "full" else 0
            args |= {"graph id": exec_id, "graph node id": high | number if exec_id else 0}
        free_at[stream] = max(free_at.get(stream, 0), at + node.ns + _GAP_NS)
        times = {"ts": _microseconds(at), "dur": _microseconds(node.ns)}
        yield {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": track, **times, "args": args}


def add_gpu_events(path):
    trace = msgspec.json.Decoder(float_hook=decimal.Decimal).decode(Path(path).read_bytes())
    launches = sorted((e for e in trace["traceEvents"] if e.get("name", "").startswith(_PREFIX)), key=lambda e: e["ts"])
    gpu, free_at = [], {}
    for launch in launches:
        correlation = int(launch["name"].removeprefix(_PREFIX))
        gpu += _gpu_events(launch, correlation, free_at)
        args = {"External id": launch["args"].get("External id", 0), "correlation": correlation}
        launch.update(cat="cuda_runtime", name=_launches.pop(correlation)[0], args=args)
    dropped = {id(event) for event in [*launches[: settings.lost_launches], *(gpu[index] for index in settings.lost)]}
    hidden = ("cpu_op", "user_annotation", "fwdbwd") if settings.cuda_only else ()
    events = [e for e in [*trace["traceEvents"], *gpu] if id(e) not in dropped and e.get("cat") not in hidden]
    # The simulator's own doing: its dispatch mode, and the arithmetic of a replay.
    replays = [(e["tid"], e["ts"], e["ts"] + e["dur"]) for e in launches if e["name"] == "cudaGraphLaunch"]
    trace["traceEvents"] = [e for e in events if e.get("name") != "PythonDispatchMode" and not _inside(e, replays)]
    Path(path).write_bytes(msgspec.json.Encoder(decimal_format="number").encode({"simulated": SIMULATED, **trace}))


def _inside(event, replays):
    return event.get("cat") == "cpu_op" and any(
        event["tid"] == thread and start < event["ts"] < end for thread, start, end in replays
    )


def exporting(export):
    @functools.wraps(export)
    def export_chrome_trace(self, path, *args, **kwargs):
        export(self, path, *args, **kwargs)
        add_gpu_events(path)

    return export_chrome_trace


def rng_fills(stream):
    for _ in range(2 * settings.rng_fills):
        note_launch(Node(name="fill_philox_state"), stream)
