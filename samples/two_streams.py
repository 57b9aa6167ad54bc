"""Two branches of one graph that run side by side. A label covers its nodes on any stream."""

import torch

import graphlabel

x = torch.randn(1024, 1024).cuda()
side = torch.cuda.Stream()  # type: ignore[no-untyped-call]


def step() -> torch.Tensor:
    main = torch.cuda.current_stream()
    with graphlabel.label("statistics"):  # Entered before the side stream has joined the capture.
        side.wait_stream(main)
        with torch.cuda.stream(side):
            scale = x.abs().mean()
    with graphlabel.label("product"):
        product = x @ x
    main.wait_stream(side)
    with graphlabel.label("combine"):
        return product / scale


step()  # Warm up.

with graphlabel.capture(name="branches") as graph:
    result = step()

with graphlabel.profile("two_streams.json.gz"):
    for _ in range(10):
        graph.replay()

print(graphlabel.summarize("two_streams.json.gz"))
