"""A whole training step in one graph. Each backward kernel is filed under the module whose gradient it computes."""

import torch
from torch import nn

import graphlabel

model = nn.Sequential()
model.add_module("encode", nn.Linear(256, 1024))
model.add_module("activate", nn.GELU())
model.add_module("classify", nn.Linear(1024, 10))
model.cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, targets = torch.randn(128, 256).cuda(), torch.randint(10, (128,)).cuda()


def step() -> torch.Tensor:
    logits = model(inputs)
    with graphlabel.label("loss"):
        loss = nn.functional.cross_entropy(logits, targets)
    with graphlabel.label("backward"):  # Only what has no forward code stays here.
        torch.autograd.backward(loss)
    optimizer.step()  # It has a record_function range of its own, which becomes a label.
    return loss.detach()


# Training has to warm up on a side stream.
side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        optimizer.zero_grad()
        step()
torch.cuda.current_stream().wait_stream(side)

optimizer.zero_grad()
with graphlabel.capture(name="train", model=model) as graph:
    loss = step()

with graphlabel.profile("training.json.gz"):
    for _ in range(10):
        graph.replay()

print(graphlabel.summarize("training.json.gz"))
print(f"loss: {loss.item():.3f}")
