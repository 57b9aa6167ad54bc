"""What graphlabel is compared with. Run by the peers' own Python: peers.py WORK TRACE [OUTPUT]."""

import gzip
import json
import os
import sys


def load(path):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
        return json.load(file)


def tag_and_dump(path, output):
    """Load, tag by node id and dump, all with `json`: the method of the annotator in torch 2.12."""
    trace = load(path)
    labels = {2 << 32 | node: f"layers.{node // 14}" for node in range(409)}
    for event in trace["traceEvents"]:
        if label := labels.get(event.get("args", {}).get("graph node id")):
            event["args"]["name"] = label
    with open(output, "w") as file:
        json.dump(trace, file)


def kernel_breakdown(path):
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_files={0: path}, trace_dir=os.path.dirname(path))
    assert len(analysis.get_gpu_kernel_breakdown(visualize=False)[1])


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    os._exit(0)  # freeing the trace is no part of the work
