"""Makes the benchmark's traces by tiling real events. Their labels, and the wide graphs' shapes, are made up.

Each maker returns what a summary of its file must show, added up here from the source trace.
"""

import base64
import gzip
import json
import random
import re
import zlib
from collections import defaultdict
from decimal import Decimal

import msgspec
from isal import igzip

from tests.support import SHARED, graph

GPU = {"kernel": "kernel", "gpu_memcpy": "memcpy", "gpu_memset": "memset"}
_SHIFTED = re.compile(rb'("(ts|correlation|id|Sequence number)": ?)(\d+)')
_PARTS = ["attention/qkv", "attention/rotary", "attention/core", "attention/out", "mlp/up", "mlp/act", "mlp/down"]


def cpu_heavy(path, size):
    """A training trace: CPU ops, flows and runtime calls, with backward passes and 14 small graphs."""
    events = _events("hta_graph_rank0.json.gz")
    return _tile(path, size, events, _graphs(events, ids=False))


def kernel_heavy(path, size, ids):
    """vLLM's decode graph of 409 kernels, with the launches and ranges around its replays."""
    events = _events("vllm_nv_a.json.gz")
    replays = [replay for replay in _replays(events).values() if len(replay) == 409]
    replays = [replay for replay in replays if _shapes(replay) == _shapes(replays[0])]
    correlations = {replay[0][0]["args"]["correlation"] for replay in replays}
    chosen = [
        (event, text)
        for event, text in events
        if event.get("cat") == "user_annotation"
        or (event.get("cat") == "cuda_runtime" and event["args"]["correlation"] in correlations)
    ]
    for replay in replays:
        for node, (event, text) in enumerate(replay):
            extra = b'"graph id": 2, "graph node id": %d, ' % (2 << 32 | node) if ids else b""
            chosen.append((event, text.replace(b'"correlation"', extra + b'"correlation"')))
    return _tile(path, size, chosen, _graphs(chosen, ids))


def bare(path, size):
    """All of a vLLM trace, as it was recorded: prefill and decode steps, and no label map."""
    return _tile(path, size, _events("vllm_nv_a.json.gz"), []) | {"graph_events": 0}


def with_shapes(path, size):
    """An eager language model, recorded with `record_shapes`."""
    return _tile(path, size, _events("tl_h100_qwen.json.gz"), [])


def with_stacks(path, size):
    """An eager training loop, recorded with `with_stack`: most of its events are Python frames."""
    return _tile(path, size, _events("leimao_manual_eager.json.gz"), [])


def wide_graph(path, nodes, events, streams=8):
    """One graph on several streams that fork and join, with 15 scopes per 100 nodes and no ids.

    Half of the sections have the same kernels on every stream. Every replay interleaves the streams differently.
    """
    rng = random.Random(nodes)
    real = max(_replays(_events("vllm_nv_a.json.gz")).values(), key=len)
    kernels = list({shape: event for shape, (event, _) in zip(_shapes(real), real, strict=True) if shape[1]}.values())
    built, sources, ends = [], [], []
    while len(built) < nodes:
        section, fork = len(built) // 57, len(built)
        plan = [(rng.choice(kernels), f"block.{section}", ends)]
        ends = []
        same = rng.choices(kernels, k=7)
        for stream in range(streams):
            own = same if section % 2 else rng.choices(kernels[stream::streams], k=7)
            for index, kernel in enumerate(own):
                plan.append((kernel, f"block.{section}/branch.{stream}", [fork + len(plan) - 1 if index else fork]))
            ends.append(fork + len(plan) - 1)
        for kernel, label, deps in plan[: nodes - fork]:
            shape = {"grid": kernel["args"]["grid"], "block": kernel["args"]["block"], "deps": deps, "id": None}
            built.append((kernel["name"], label, shape))
            sources.append(kernel)
    templates = {
        id(kernel): json.dumps(
            kernel | {"ts": "TS", "dur": 2, "args": kernel["args"] | {"correlation": "ID"}}, default=float
        )
        .replace("%", "%%")
        .replace('"TS"', "%.3f")
        .replace('"ID"', "%d")
        for kernel in kernels
    }
    now = 1000.0
    with open(path, "wb") as file:
        file.write(_header([graph("wide", built)]))
        for replay in range(1, events // nodes + 1):
            starts = []
            for _, _, node in built:
                starts.append(max((starts[dep] for dep in node["deps"]), default=now) + 2 + rng.random())
            now = max(starts) + 10
            call = {"ph": "X", "cat": "cuda_runtime", "name": "cudaGraphLaunch", "pid": 1, "tid": 1, "dur": 1}
            lines = [json.dumps(call | {"ts": round(starts[0] - 2, 3), "args": {"correlation": replay}})]
            lines += [templates[id(kernel)] % (start, replay) for kernel, start in zip(sources, starts, strict=True)]
            file.write((b",\n" if replay > 1 else b"") + ",\n".join(lines).encode())
        file.write(b"]}")
    count = events // nodes * nodes
    return {"events": count, "time_ns": count * 2000, "graph_events": count}


def _events(name):
    """Each event of a real trace, parsed and as it is written there."""
    document = msgspec.json.decode(
        gzip.decompress((SHARED / "traces" / name).read_bytes()), type=dict[str, msgspec.Raw]
    )
    texts = map(bytes, msgspec.json.decode(document["traceEvents"], type=list[msgspec.Raw]))
    return [(json.loads(text, parse_float=Decimal), text) for text in texts]


def _replays(events):
    launched = {e["args"]["correlation"] for e, _ in events if e.get("name") == "cudaGraphLaunch"}
    replays = defaultdict(list)
    for event, text in sorted((pair for pair in events if pair[0].get("cat") in GPU), key=lambda pair: pair[0]["ts"]):
        if event["args"]["correlation"] in launched:
            replays[event["args"]["correlation"]].append((event, text))
    return replays


def _shapes(replay):
    return tuple((e["name"], tuple(e["args"].get("grid", ())), tuple(e["args"].get("block", ()))) for e, _ in replay)


def _graphs(events, ids):
    graphs = []
    for replay in {_shapes(replay): replay for replay in _replays(events).values()}.values():
        nodes = []
        for index, (event, _) in enumerate(replay):
            fields = {"kind": GPU[event["cat"]]} | {
                k: event["args"][k] for k in ("grid", "block") if k in event["args"]
            }
            label = f"model/layers.{index // 14}/{_PARTS[index % 14 // 2]}"
            nodes.append((event["name"], label, fields | ({} if ids else {"id": None})))
        graphs.append(graph(f"graph{len(graphs)}", nodes, exec_ids=[2] if ids else []))
    return graphs


def _header(graphs):
    label_map = json.dumps({"format": "graphlabel.labels", "version": 1, "graphs": graphs})
    packed = base64.b64encode(zlib.compress(label_map.encode()))
    key = b'  "graphlabel": "%s",\n' % packed if graphs else b""
    return b'{\n  "schemaVersion": 1,\n  "distributedInfo": {"rank": 0},\n%s  "traceEvents": [\n  ' % key


def _tile(path, size, events, graphs):
    """Repeats the events, later in time and with fresh ids, until the text is `size` bytes long."""
    timed = [(event, text) for event, text in events if event["ph"] != "M" and event.get("cat") != "Trace"]
    text = b",\n  ".join(text for _, text in timed).replace(b"%", b"%%")
    found = _SHIFTED.findall(text)
    template = _SHIFTED.sub(rb"\1%d", text)
    span = int(max(e["ts"] + e.get("dur", 0) for e, _ in timed) - min(e["ts"] for e, _ in timed)) + 100
    id_span = max(int(value) for _, key, value in found if key == b"correlation") + 1
    numbers = [(int(value), span if key == b"ts" else id_span) for _, key, value in found]
    tiles = max(round(size / len(text)), 1)
    with igzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else open(path, "wb") as file:
        file.write(_header(graphs))
        for tile in range(tiles):
            file.write((b",\n  " if tile else b"") + template % tuple([value + tile * step for value, step in numbers]))
        file.write(b"\n  ]\n}\n")
    durations = [int(event["dur"] * 1000) for event, _ in timed if event.get("cat") in GPU]
    in_graphs = sum(map(len, _replays(timed).values()))
    return {"events": tiles * len(durations), "time_ns": tiles * sum(durations), "graph_events": tiles * in_graphs}
