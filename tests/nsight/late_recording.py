"""Captures a graph on the null device, and only then lets `nsys --capture-range` begin to record.

Its argument says how it gets labels. It writes what a GPU would have told nsys, to `facts.json`.
"""

import json
import sys

from tests import null_device

null_device.activate()

import nvtx  # noqa: E402
import torch  # noqa: E402
from cuda.bindings import driver  # noqa: E402

from tests.null_device.gpu import launch  # noqa: E402


class Step(torch.nn.Module):
    def forward(self):
        launch("same_kernel")


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.mlp = Step(), Step()

    def forward(self):
        self.attention()
        self.mlp()


class Model(torch.nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer() for _ in range(depth))

    def forward(self):
        for layer in self.layers:
            layer()


def main(how, depth):
    model, graph = Model(depth), torch.cuda.CUDAGraph()
    capturing = torch.cuda.graph(graph)
    if how == "capture":
        import graphlabel

        capturing = graphlabel.capture(graph, model=model)
    elif how == "plugin":
        from graphlabel._api.engine_plugin import load

        load()
    with capturing:
        model()
    graph.replay()  # What it sends now is lost.
    with nvtx.annotate("record", domain="test"):
        for _ in range(3):
            graph.replay()
        model.layers[0]()
    write_facts(graph)


def write_facts(graph):
    exec_id = driver.cuGraphExecGetId(driver.CUgraphExec(graph.raw_cuda_graph_exec()))[1]
    with open("facts.json", "w") as file:
        json.dump({"exec_id": int(exec_id)}, file)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
