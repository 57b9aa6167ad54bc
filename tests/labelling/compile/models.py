"""Small models, and what a replay of them shows."""

import collections
import tempfile
from pathlib import Path

import torch
from torch import nn

import graphlabel
from tests.labelling.support import read_trace, warm_up
from tests.null_device.gpu import launch


def linear():
    return nn.Linear(64, 64, bias=False)


def in_order(**modules):
    return nn.Sequential(collections.OrderedDict(modules)).cuda()


def activations():
    return torch.zeros(8, 64, device="cuda")


@torch.library.custom_op("graphlabel_tests::attend", mutates_args=["out"])
def attend(x: torch.Tensor, out: torch.Tensor) -> None:
    launch("attention")


class Attention(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        attend(x, out)
        return out


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.attn, self.out = linear(), Attention(), linear()

    def forward(self, x):
        return self.out(self.attn(self.qkv(x)))


class Decoder(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(layers))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def decoder_paths(layers, prefix=""):
    return [f"{prefix}layers.{number}/{name}" for number in range(layers) for name in ("qkv", "attn", "out")]


class Profile:
    """A profile of one call: `kernels` has the path and the name of each in running order, and `calls` is by path."""

    def __init__(self, function, **options):
        with tempfile.TemporaryDirectory() as folder:
            trace, annotated = Path(folder, "trace.json"), Path(folder, "annotated.json")
            with graphlabel.profile(trace):
                function()
            summary = graphlabel.summarize(trace, **options).to_dict()
            graphlabel.annotate(trace, annotated)
            events = [event for event in read_trace(annotated)["traceEvents"] if event.get("cat") == "kernel"]
        events.sort(key=lambda event: event["ts"])
        self.kernels = [(event["args"].get("label", ""), event["name"]) for event in events]
        self.paths = [path for path, _ in self.kernels]
        self.rows = {"/".join(row["path"]): row for row in summary["labels"] if row["path"]}
        self.calls = {path: row["calls"] for path, row in self.rows.items()}


def launched_and_replayed(step):
    """Profiles of the step outside a graph, and of a replay of it."""
    warm_up(step, 1)
    launched = Profile(step)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return launched, Profile(graph.replay)
