"""What graphlabel costs at run time, on the null device. Prints the figures as JSON, for `run.py`."""

import contextlib
import json
import os
import sys
import time
import timeit
from pathlib import Path
from typing import NamedTuple
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests import null_device

NODES, SCOPES = 100_000, 15_000


class Figure(NamedTuple):
    ours: float
    peer: float
    peer_is: str
    unit: str
    target: float = 0


def best(*measures, rounds):
    """The least of each measure. They take turns, so a busy spell of the machine hits all alike."""
    return [min(values) for values in zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)]


def per_call_us(function, number):
    return lambda: timeit.timeit(function, number=number) / number * 1e6


def label_us():
    def ours():
        with graphlabel.label("a"):
            pass

    def peer():
        with torch.profiler.record_function("a"):
            pass

    ours, peer = best(per_call_us(ours, 5000), per_call_us(peer, 1000), rounds=30)
    return Figure(ours, peer, "`record_function`", "µs", 2)


def replay_added_us():
    with graphlabel.capture() as graph:
        launch()
    patched = torch.cuda.CUDAGraph.replay
    measures = [per_call_us(lambda replay=replay: replay(graph), 2000) for replay in (patched, patched.__wrapped__)]
    ours, peer = best(*measures, rounds=50)
    return Figure(ours - peer, peer, "the replay itself", "µs", 1)


def capture_seconds(nodes, scopes, *, labelled):
    """The CPU time of a capture, driver calls included. The launches are left out."""
    graph = torch.cuda.CUDAGraph()
    launching, start = 0, time.thread_time()
    with graphlabel.capture(graph) if labelled else torch.cuda.graph(graph):
        for scope in range(scopes):
            with graphlabel.label(f"layer {scope % 80}") if labelled else contextlib.nullcontext():
                began = time.thread_time()
                for node in range(scope * nodes // scopes, (scope + 1) * nodes // scopes):
                    launch(f"_ZN2at6native8kernel{node % 90 + 10}Ei", grid=(node % 7 + 1, 1, 1))
                launching += time.thread_time() - began
    return time.thread_time() - start - launching


def capture_figures():
    """What labels add to a capture where the driver walks the graph to count its nodes, as a real one does."""

    def measure(share=1, *, labelled=True):
        return lambda: capture_seconds(NODES // share, SCOPES // share, labelled=labelled)

    def counting_for_free():
        free = mock.patch.dict(os.environ, null_device.variables(walks_to_count=False))
        with free, mock.patch.object(node_counts, "SMALL_GRAPH", NODES + 1):
            return measure()()

    measures = [measure(), measure(labelled=False), counting_for_free, measure(10), measure(10, labelled=False)]
    ours, plain, counting, tenth, plain_tenth = best(*measures, rounds=5)
    return {
        f"Added to a capture of {NODES:,} nodes and {SCOPES:,} scopes": Figure(
            ours - plain, counting - plain, "counting at every label, were that free", "s", 0.65
        ),
        "The same, against a tenth of the size": Figure(ours - plain, 10 * (tenth - plain_tenth), "ten of those", "s"),
    }


def memory_ms():
    """A capture of a training step with `memory=True`. Each module has one op, so labels are dense."""
    layers = (
        torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.LayerNorm(256)) for _ in range(200)
    )
    model, x = torch.nn.Sequential(*layers).cuda(), torch.ones(64, 256, device="cuda")

    def run(memory):
        model.zero_grad()
        with graphlabel.capture(model=model, memory=memory):
            start = time.process_time()  # After torch's own clean-up, which would hide our share.
            model(x).sum().backward()
        return (time.process_time() - start) * 1e3

    ours, peer = best(lambda: run(True), lambda: run(False), rounds=15)
    return Figure(ours, peer, "without", "ms", round(1.25 * peer, 1))


def installed_model_us():
    """A model that is nearly all module calls, which is the worst case for a hook on them."""
    model, x = torch.nn.Sequential(*(torch.nn.ReLU() for _ in range(100))), torch.ones(1)
    forward = per_call_us(lambda: model(x), 20)

    def installed():
        graphlabel.install()
        try:
            return forward()
        finally:
            graphlabel.uninstall()

    ours, peer = best(installed, forward, rounds=100)
    return Figure(ours, peer, "without", "µs")


if __name__ == "__main__":
    null_device.activate()

    import torch

    import graphlabel
    from graphlabel._capture import node_counts
    from tests.null_device.gpu import launch

    figures = {
        "`label()`, in and out": label_us(),
        "Added to `replay()`": replay_added_us(),
        **capture_figures(),
        "100 module calls under `install()`": installed_model_us(),
        "A capture of a training step of 600 modules with `memory=True`": memory_ms(),
    }
    print(json.dumps(figures))
