"""A graph with NVTX ranges around its capture, and no graphlabel. With `late`, nsys is told to begin after that."""

import sys

import torch
from torch.cuda import nvtx

torch.cuda._sleep(1)
graph = torch.cuda.CUDAGraph(keep_graph=True)
with torch.cuda.graph(graph), nvtx.range("model"):
    with nvtx.range("short"):
        torch.cuda._sleep(100_000)
    with nvtx.range("long"):
        torch.cuda._sleep(1_000_000)
with nvtx.range("instantiation"):
    graph.instantiate()
torch.cuda.synchronize()
if sys.argv[1] == "late":
    torch.cuda.profiler.start()
for _ in range(10):
    graph.replay()
torch.cuda.synchronize()
