"""The smallest use: label a capture, profile its replays, print the time per label."""

import torch

import graphlabel

x = torch.randn(512, 512).cuda()
weight = torch.randn(512, 512).cuda()


def step() -> torch.Tensor:
    with graphlabel.label("project"):
        y = x @ weight
    with graphlabel.label("activate"):
        return y.relu().sum()


step()  # cuBLAS sets itself up on first use, which it cannot do during a capture.

with graphlabel.capture(name="step") as graph:
    total = step()

with graphlabel.profile("minimal.json.gz"):
    for _ in range(10):
        graph.replay()

print(graphlabel.summarize("minimal.json.gz"))
