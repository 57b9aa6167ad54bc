"""The source lines of compiled kernels under `ops=True`, and the owners of compiled code's buffers."""

import collections
import importlib.util
import sys

import pytest
import torch
from torch import nn

import graphlabel
from graphlabel._hooks.compile import source_lines
from tests import null_device
from tests.labelling.compile.models import activations, in_order, linear
from tests.labelling.support import paths, phase, read_trace, saved_graphs, warm_up

pytestmark = null_device.required()

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(64, 64, bias=False)

    def forward(self, x):
        x = self.up(x)  # product
        x = x.sin()  # sine
        total = x.sum(1)  # sum
        return total * 2  # double
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Imports the model as a new process would, and gives it with the `file:line` of each comment."""

    def load(source, file="user_model.py"):
        (tmp_path / file).write_text(source)
        spec = importlib.util.spec_from_file_location("user_model", tmp_path / file)
        monkeypatch.setitem(sys.modules, "user_model", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        torch.compiler.reset()
        forget_what_was_traced()
        numbered = enumerate(source.split("\n"), 1)
        return module.Model().cuda(), {line.partition("# ")[2]: f"{tmp_path / file}:{n}" for n, line in numbered}

    return load


def forget_what_was_traced():
    source_lines._traced.clear()
    source_lines._registered.cache_clear()
    source_lines._loaded.cache_clear()


def captured(step, **options):
    warm_up(step, 1)
    with graphlabel.capture(**options) as graph:
        result = step()
    return graph, saved_graphs()[-1], result


def lines_of(graph):
    return [node.lines or (node.source,) for node in graph.nodes]


@torch.no_grad()
def test_moved_code_hits_the_cache_and_has_its_new_lines(loaded, tmp_path):
    x, hits = activations(), []
    moved = "# A comment.\n\n" + MODEL.replace("        total =", "\n        # Another.\n        total =")
    with torch._inductor.utils.fresh_cache():
        for source, file in ((MODEL, "user_model.py"), (moved, "elsewhere.py")):
            model, line = loaded(source, file)
            compiled = torch.compile(model)
            torch._dynamo.utils.counters.clear()
            graph, labels, _ = captured(lambda compiled=compiled: compiled(x), ops=True)
            hits.append(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
            assert lines_of(labels) == [(line["product"],), (line["sum"], line["sine"], line["double"])]
    assert hits == [0, 1]

    # A cache such as vLLM's skips Dynamo, so that nothing is traced.
    forget_what_was_traced()
    assert lines_of(captured(lambda: compiled(x), ops=True)[1]) == lines_of(labels)

    with graphlabel.profile(tmp_path / "trace.json"):
        graph.replay()
    summary = graphlabel.summarize(tmp_path / "trace.json", by="source", depth=1)
    assert {row.path[0] for row in summary.labels[1:]} == {line["product"], line["sum"]}
    graphlabel.annotate(tmp_path / "trace.json", tmp_path / "copy.json")
    kernels = [
        event["args"] for event in read_trace(tmp_path / "copy.json")["traceEvents"] if event.get("cat") == "kernel"
    ]
    assert [(args["label_line"], args.get("label_fused_lines")) for args in kernels] == [
        (line["product"], None),
        (line["sum"], [line["sum"], line["sine"], line["double"]]),
    ]


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_backward_has_the_lines_of_its_forward_code_even_with_no_modules(loaded, backend):
    graphlabel.install(modules=False, ops=True)
    model, line = loaded(MODEL)
    compiled, x, gradient = torch.compile(model, backend=backend), activations(), torch.ones(8, device="cuda")
    _, labels, _ = captured(lambda: torch.autograd.grad(compiled(x), model.up.weight, gradient), ops=True)
    backward = [
        lines for node, lines in zip(labels.nodes, lines_of(labels), strict=True) if phase(labels, node) == "backward"
    ]
    assert backward[-1] == (line["product"],)
    assert {line["sine"], line["double"]} <= {each for lines in backward for each in lines} <= set(line.values())
    assert set(paths(labels)) == {""}


@torch.no_grad()
def test_a_plain_trace_passes_over_the_compilers_frames(loaded, tmp_path):
    graphlabel.uninstall()
    compiled, x = torch.compile(loaded(MODEL)[0]), activations()

    def step():
        compiled(x)

    step()
    with graphlabel.profile(tmp_path / "trace.json", with_stack=True):
        step()
    summary = graphlabel.summarize(tmp_path / "trace.json", by="source", depth=1)
    # The profiler names a function by its first line, and sees no function inside the compiled one.
    assert [row.path[0].rpartition("/")[2] for row in summary.labels[1:]] == ["user_model.py:9"]


def test_nine_tenths_of_a_compiled_llamas_time_has_a_line_of_the_models_code(tmp_path):
    from tests.gpu.test_llama import llama, training_step

    model, tokens = llama()
    graph, labels, _ = captured(training_step(torch.compile(model), tokens), ops=True)
    with graphlabel.profile(tmp_path / "trace.json"):
        graph.replay()
    root, *rows = graphlabel.summarize(tmp_path / "trace.json", by="source", depth=1).labels
    assert sum(row.time_ns for row in rows if "/transformers/" in row.path[0]) > 0.9 * root.time_ns
    assert not [row.path for row in rows if "/torch/" in row.path[0]]
    products = {node.source for node, path in zip(labels.nodes, paths(labels), strict=True) if path.endswith("q_proj")}
    for file, _, number in (source.rpartition(":") for source in products):
        with open(file) as code:
            assert "self.q_proj(" in code.readlines()[int(number) - 1]
    assert products


def test_the_pool_of_reduce_overhead_is_whole_though_it_grows_outside_captures(tmp_path):
    graphlabel.install(memory=True)
    model = in_order(up=linear(), down=linear())
    compiled, x = torch.compile(model, mode="reduce-overhead"), activations()
    for _ in range(3):
        model.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        compiled(x).sum().backward()
    graphlabel.save_labels(tmp_path / "labels.json")
    result = graphlabel.memory(tmp_path / "labels.json")
    (pool,), (*_, forward, backward) = result.pools, result.graphs
    segments = [each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == pool.torch_id]
    assert pool.reserved_bytes == pool.other_bytes == sum(each["total_size"] for each in segments)
    assert [{row.path[0] for row in graph.labels[1:]} for graph in (forward, backward)] == [{"up", "down"}] * 2
    assert (forward.labels[0].peak_backward_bytes, backward.labels[0].peak_backward_bytes > 0) == (0, True)


@torch.no_grad()
def test_a_buffer_belongs_to_the_module_whose_value_it_holds_at_the_peak(tmp_path):
    """With 1024 rows of floats, each result has 1 MiB but that of `wide`, which has 8.

    Inductor writes the result of `third` into the buffer that `first` no longer needs, and frees that of `second`.
    """
    sizes = {"first": (256, 256), "second": (256, 256), "third": (256, 256), "wide": (256, 2048)}
    model = nn.Sequential(collections.OrderedDict({name: nn.Linear(*size, bias=False) for name, size in sizes.items()}))
    compiled, x = torch.compile(model.cuda()), torch.zeros(1024, 256, device="cuda")
    _kept = captured(lambda: compiled(x), memory=True)
    graphlabel.save_labels(tmp_path / "labels.json")
    rows = graphlabel.memory(tmp_path / "labels.json").graphs[0].labels
    own = {row.path: [row.allocated_bytes, row.peak_bytes, row.kept_bytes] for row in rows if row.path}
    for path in [path for path in own if len(path) == 2]:  # A workspace.
        own[path[:1]] = [whole - part for whole, part in zip(own[path[:1]], own.pop(path), strict=True)]
    found = {path[0]: [size >> 20 for size in figures] for path, figures in own.items() if any(figures)}
    assert found == {"second": [1, 0, 0], "third": [1, 1, 0], "wide": [8, 8, 8]}
