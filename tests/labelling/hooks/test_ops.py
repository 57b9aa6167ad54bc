"""`ops=True`: what it notes, and that the graph is the same with it as without."""

import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import graphlabel
from graphlabel import capture, label
from graphlabel._hooks import aten_ops
from tests import null_device
from tests.labelling.support import graphs_in, in_fresh_process, paths, read_trace, saved, saved_graphs, warm_up
from tests.null_device.gpu import launch
from trace_tools.model.labelmap import Argument

pytestmark = null_device.required()


def ones(*shape, **options):
    return torch.ones(*shape, device="cuda", **options)


def training(model, forward):
    def step():
        model.zero_grad()
        forward().float().sum().backward()

    return model, step


def composite_ops():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4)).cuda()
    x = ones(3, 2, 8, requires_grad=True)

    def forward():
        x.grad = None
        y = model(x.transpose(0, 1))  # Not contiguous, so `linear` is a product and then an addition.
        return torch.einsum("abc,abd->cd", y, y).cumsum(0)[0].masked_fill(y[0, 0] > 0, 1) + y.max(1)[0].sum()

    return training(model, forward)


def attention(backend):
    model = nn.Linear(64, 64).cuda().bfloat16()
    x = ones(2, 4, 16, 64, dtype=torch.bfloat16)

    def forward():
        with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
            return functional.scaled_dot_product_attention(model(x), x, x, is_causal=True)

    return training(model, forward)


def fused_encoder_layer():
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).cuda().eval(), ones(2, 5, 16)
    return model, torch.inference_mode()(lambda: model(x))


def checkpointed():
    """It stops a recomputation early by raising from inside an op."""
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).cuda(), ones(2, 8, requires_grad=True)
    return training(model, lambda: checkpoint(model, x * 2, use_reentrant=False, preserve_rng_state=False))


def compiled():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8)).cuda(), ones(2, 8)
    torch.compiler.reset()  # What other tests compiled would make install() come too late.
    graphlabel.install()
    fast = torch.compile(model)
    return training(model, lambda: fast(x))


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=100, num_hidden_layers=2, **sizes)).cuda().bfloat16()
    tokens, mask = torch.zeros(2, 8, dtype=torch.long, device="cuda"), ones(2, 1, 8, 8, dtype=torch.bfloat16)
    return training(model, lambda: model(tokens, attention_mask=mask, use_cache=False).logits)


PROGRAMS = {
    "composite ops": composite_ops,
    "flash attention": lambda: attention("FLASH_ATTENTION"),
    "efficient attention": lambda: attention("EFFICIENT_ATTENTION"),
    "math attention": lambda: attention("MATH"),
    "fused encoder layer": fused_encoder_layer,
    "checkpoint": checkpointed,
    "llama": llama,
}
if torch.__version__ >= (2, 10):
    PROGRAMS["compiled"] = compiled


def captured(step, name, **options):
    with capture(name=name, **options) as graph:
        step()
    return saved(name), graph


def work(graph):
    return [(node.kind, node.name, node.grid, node.block, node.bytes, node.deps) for node in graph.nodes]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_graph_and_its_paths_are_the_same(program):
    model, step = PROGRAMS[program]()
    warm_up(step)
    plain, _ = captured(step, "plain", model=model)
    with_ops, _ = captured(step, "with ops", model=model, ops=True)
    assert work(with_ops) == work(plain) != []
    assert paths(with_ops) == paths(plain)
    assert [node.name for node in with_ops.nodes if node.op is None] == []
    assert plain.calls == ()


def test_a_dispatch_mode_would_change_that_graph():
    """So the test above can tell."""

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    _, step = composite_ops()
    warm_up(step)
    plain, _ = captured(step, "plain")
    with Watching():
        assert work(captured(step, "watched")[0]) != work(plain)


def chain(graph, node):
    """The node's calls, outermost first."""
    calls, number = [], node.call
    while number is not None:
        calls.insert(0, graph.calls[number])
        number = calls[0].parent
    return calls


def test_arguments_by_position_with_strides_values_and_outputs():
    x, weight, bias = (ones(*shape, dtype=torch.bfloat16) for shape in [(2, 8), (16, 8), (16,)])

    def step():
        y = functional.linear(x, weight, bias)
        torch.cat([y, y[:1]]).sum([0], keepdim=True)

    warm_up(step)
    graph, _ = captured(step, "g", ops=True)
    calls = {node.op: chain(graph, node) for node in graph.nodes}

    def tensor(shape, strides):
        return Argument(shape, strides, "bfloat16")

    linear, addmm = calls["aten::addmm"]
    one = Argument(value="1")
    assert addmm.inputs == (tensor((16,), (1,)), tensor((2, 8), (8, 1)), tensor((8, 16), (1, 8)), one, one)
    assert (linear.op, linear.outputs) == ("aten::linear", (tensor((2, 16), (16, 1)),))
    listed = Argument(tensors=(tensor((2, 16), (16, 1)), tensor((1, 16), (16, 1))))
    assert calls["aten::cat"][0].inputs == (listed, Argument(value="0"))
    assert calls["aten::sum"][0].inputs[1:] == (Argument(value="[0]"), Argument(value="True"), Argument())


def test_the_nodes_of_one_call_share_it_and_equal_calls_do_not():
    @torch.library.custom_op("graphlabel_test::twice", mutates_args=["x"])
    def twice(x: torch.Tensor) -> None:
        launch("first")
        launch("second")

    x = ones(2)
    twice(x)
    graph, _ = captured(lambda: (twice(x), twice(x), launch("bare")), "g", ops=True)
    assert [node.call for node in graph.nodes] == [0, 0, 1, 1, None]
    assert [call.op for call in graph.calls] == ["graphlabel_test::twice"] * 2


def test_it_agrees_with_the_users_own_profiler_which_runs_meanwhile(tmp_path):
    _, step = attention("FLASH_ATTENTION")
    warm_up(step)
    with graphlabel.profile(tmp_path / "trace.json", record_shapes=True):
        with capture(name="g", ops=True) as graph, label("a"):
            step()
        graph.replay()
    (ours,) = graphs_in(tmp_path / "trace.json")
    events = [event for event in read_trace(tmp_path / "trace.json")["traceEvents"] if event.get("cat") == "cpu_op"]
    assert {"aten::addmm", "aten::mm", "aten::_scaled_dot_product_flash_attention_backward"} <= {
        call.op for call in ours.calls
    }
    for call in ours.calls:
        described = {
            "Input Dims": [list(argument.shape or ()) for argument in call.inputs],
            "Input Strides": [list(argument.strides or ()) for argument in call.inputs],
            "Concrete Inputs": [argument.value or "" for argument in call.inputs],
        }
        assert any(event["name"] == call.op and described.items() <= event["args"].items() for event in events), call


def test_an_error_inside_an_op_reaches_the_user():
    class Failing(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            launch("before")
            raise KeyError("mine")

    x = ones(2, requires_grad=True)
    with capture(name="g", ops=True) as _graph:
        with pytest.raises(KeyError, match="mine"):
            Failing.apply(x)
        with pytest.raises(RuntimeError, match="must match"):
            x + x.new_empty(3)
        launch("after")
    assert [(node.name, node.op) for node in saved("g").nodes] == [("before", "Failing"), ("after", None)]


def test_an_exit_that_lands_in_the_observer_still_ends_the_program(monkeypatch):
    """As that of a signal handler, which runs in whatever Python code comes next."""
    exits = [SystemExit(7)]

    def interrupted(*_):
        if exits:
            raise exits.pop()

    x = ones(2)
    monkeypatch.setattr(aten_ops, "_source", interrupted)
    with pytest.raises(SystemExit, match="7"), capture(ops=True):
        for _ in range(1000):
            x.neg()


def test_a_capture_may_end_and_the_next_begin_inside_an_op():
    """As an engine's breakable graphs do around attention."""
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

    class Break(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            first.capture_end()
            second.capture_begin()
            return x

    x = ones(2)
    graphlabel.install(ops=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        first.capture_begin()
        with label("layer", flops=10):
            y = Break.apply(x.neg())
            y.abs_()
        second.capture_end()
    graphs = saved_graphs()
    assert [[node.op for node in graph.nodes] for graph in graphs] == [["aten::neg"], ["aten::abs"]]
    assert [[(s.name, s.flops, s.resumed) for s in graph.scopes] for graph in graphs] == [
        [("layer", 10, False)],
        [("layer", None, True)],
    ]


def capture_with_no_compiler():
    import warnings

    x = ones(2, 3)
    with warnings.catch_warnings(record=True) as caught, capture(name="g", ops=True) as _graph, label("a"):
        x.add(x)
    graph = saved("g")
    (node,), (call,) = graph.nodes, graph.calls
    described = [node.op, node.shapes, node.dtypes, node.source.startswith(__file__), call.inputs[2].value]
    return [str(warning.message) for warning in caught], paths(graph), described


@pytest.mark.parametrize("compiler", ["no-such-compiler", f"{sys.executable} -c exit(3)"], ids=["absent", "failing"])
def test_with_no_compiler_there_are_still_ops_and_one_warning(tmp_path, compiler):
    (warning,), found, op = in_fresh_process(capture_with_no_compiler, CXX=compiler, XDG_CACHE_HOME=str(tmp_path))
    assert warning.endswith("[no_compiler]") and ("no-such-compiler" in warning or "exit status 3" in warning)
    assert (found, op) == (["a"], ["aten::add", [[2, 3], [2, 3]], ["float32", "float32"], True, "1"])
    assert list((tmp_path / "graphlabel").iterdir()) == []
