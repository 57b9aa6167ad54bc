"""Three batch sizes in one pool, captured in the order that wastes memory. `graphlabel memory` says so."""

from collections import OrderedDict

import torch
from torch import nn

import graphlabel


def block() -> nn.Module:
    return nn.Sequential(OrderedDict(up=nn.Linear(1024, 4096), act=nn.GELU(), down=nn.Linear(4096, 1024)))


layers = nn.Sequential(*(block() for _ in range(4)))
model = nn.Sequential(OrderedDict(layers=layers, head=nn.Linear(1024, 2048))).cuda().requires_grad_(False)
inputs = torch.zeros(8192, 1024, device="cuda")
model(inputs)  # Warms up.

pool, graphs = torch.cuda.graph_pool_handle(), {}
for rows in (2048, 4096, 8192):
    with graphlabel.capture(name=f"{rows} rows", model=model, pool=pool, memory=True) as graph:
        graphs[rows] = graph, model(inputs[:rows])

graphlabel.save_labels("graph_memory.json")
print(graphlabel.memory("graph_memory.json", auto=True))
