"""For torchrun. Each rank captures a model of its own, and rank 1 ends inside the window."""

from collections import OrderedDict

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.cuda.set_device(rank % max(torch.cuda.device_count(), 1))
model = torch.nn.Sequential(OrderedDict((f"rank{rank}_layer{n}", torch.nn.Tanh()) for n in range(rank + 1)))
x = torch.ones(8).cuda()
model(x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    model(x)
dist.barrier()
for _ in range(5 - rank):
    graph.replay()
dist.destroy_process_group()
