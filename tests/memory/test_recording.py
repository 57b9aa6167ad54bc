"""`memory=True` with torch's real allocator: against programs worked by hand, and against torch's own history."""

import gc
import json
import random
import traceback
from collections import Counter

import pytest
import torch
from torch import nn

import graphlabel
from graphlabel import label
from tests import null_device
from tests.attribute.seeds import seeds
from tests.labelling.support import graphs_in, in_fresh_process, saved_graphs
from tests.support import ROOT, run

pytestmark = [null_device.required(), pytest.mark.skipif(torch.__version__ < "2.8", reason="needs torch 2.8")]

MIB = 1 << 20


def tensor(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda").zero_()


def step(scale=1):
    """The peak is 4 + 64 + 8 = 76 MiB, in `attention`, and the result of 12 MiB stays alive."""
    with label("embed"):
        hidden = tensor(4 * scale)
    with label("attention"):
        with label("scores"):
            scores = tensor(64 * scale)
        mixed = tensor(8 * scale)
        del scores
    with label("mlp"):
        up = tensor(32 * scale)
        result = tensor(12 * scale)
        del up, mixed, hidden
    return result


def captured(function, *args, **options):
    """The graph and the function's result, which must both stay alive."""
    with graphlabel.capture(memory=True, **options) as graph:
        result = function(*args)
    return graph, result


@pytest.fixture
def measure(tmp_path):
    def measure(**options):
        graphlabel.save_labels(tmp_path / "labels.json")
        return graphlabel.memory(tmp_path / "labels.json", **options)

    return measure


def column(labels, field):
    """In MiB, without the zeros."""
    return {"/".join(row.path): size / MIB for row in labels if (size := getattr(row, f"{field}_bytes"))}


def reserved_by_torch(graph):
    segments = torch.cuda.memory_snapshot()
    return sum(segment["total_size"] for segment in segments if tuple(segment["segment_pool_id"]) == graph.pool())


def test_a_program_worked_by_hand(measure):
    graph, _ = captured(step, name="decode")
    result = measure()
    (own,), (pool,) = result.graphs, result.pools
    assert (own.name, own.pool, own.peak_path) == ("decode", 0, ("attention",))
    assert column(own.labels, "allocated") == {"": 120, "embed": 4, "attention": 72, "attention/scores": 64, "mlp": 44}
    assert column(own.labels, "peak") == {"": 76, "embed": 4, "attention": 72, "attention/scores": 64}
    assert column(own.labels, "kept") == {"": 12, "mlp": 12}
    # A tensor of 1 to 10 MiB opens a segment of 20 MiB, which the one of 8 MiB shares. `mlp` reuses that of `scores`.
    assert column(own.labels, "grew") == {"": 84, "embed": 20, "attention": 64, "attention/scores": 64}
    assert pool.reserved_bytes == 84 * MIB == reserved_by_torch(graph)
    assert (pool.unused_bytes, pool.other_bytes, pool.torch_id) == (8 * MIB, 0, graph.pool())
    assert result.findings == result.warnings == ()


@pytest.mark.parametrize(
    ("scales", "shared", "own_streams", "reserved", "codes"),
    [
        ((4, 2, 1), True, False, 304, []),
        ((1, 2, 4), True, False, 468, ["small_to_large"]),
        ((4, 2, 1), True, True, 552, ["several_streams"]),
        ((4, 2, 1), False, False, 552, ["separate_pools"]),
    ],
)
def test_each_wasteful_choice_gets_its_finding_and_no_other(measure, scales, shared, own_streams, reserved, codes):
    pool = torch.cuda.graph_pool_handle() if shared else None
    streams = [torch.cuda.Stream() if own_streams else None for _ in scales]
    graphs = [captured(step, scale, pool=pool, stream=stream) for scale, stream in zip(scales, streams, strict=True)]
    result = measure()
    assert result.reserved_bytes == reserved * MIB == sum(each.labels[0].grew_bytes for each in result.graphs)
    assert [each.labels[0].peak_bytes for each in result.graphs] == [76 * scale * MIB for scale in scales]
    assert [each.reserved_bytes for each in result.pools] == [reserved_by_torch(g) for g, _ in graphs][
        : len(result.pools)
    ]
    assert [finding.code for finding in result.findings] == codes
    # The best choice reserves 304 MiB. "Up to" must cover what that saves.
    assert all(finding.bytes >= (reserved - 304) * MIB for finding in result.findings)


def test_graphs_of_different_code_are_not_asked_to_change_their_order(measure):
    pool = torch.cuda.graph_pool_handle()
    graphs = [
        captured(label("forward")(lambda: tensor(64).sum()), pool=pool),
        captured(label("backward")(lambda: tensor(128).sum()), pool=pool),
    ]
    assert len(graphs) == 2 and measure().pools[0].unused_bytes >= 64 * MIB
    assert measure().findings == ()


def test_a_forward_and_its_backward_graph_are_not_asked_to_change_their_order(measure):
    graphlabel.install(memory=True)
    layers = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))
    model = torch.cuda.make_graphed_callables(layers.cuda(), (torch.ones(2048, 1024, device="cuda"),))
    result = measure()
    forward, backward = (graph.labels[0] for graph in result.graphs)
    assert (forward.peak_backward_bytes, backward.peak_backward_bytes) == (0, backward.peak_bytes)
    assert backward.peak_bytes > forward.peak_bytes and backward.grew_bytes and model
    assert result.pools[0].unused_bytes > 0.05 * result.reserved_bytes and result.findings == ()


def test_frees_that_record_stream_puts_off(measure):
    side = torch.cuda.Stream()

    def layers():
        for number in range(4):
            with label(f"layers.{number}"):
                temporary = tensor(16)
                side.wait_stream(torch.cuda.current_stream())
                temporary.record_stream(side)
                torch.cuda.current_stream().wait_stream(side)
                del temporary

    _graph = captured(layers)
    result = measure(fold=True)
    labels = result.graphs[0].labels
    assert column(labels, "peak") == {"": 64, "layers.*": 64}
    assert column(labels, "peak_put_off") == {"": 48, "layers.*": 48}
    assert column(labels, "kept") == {}
    assert [(finding.code, finding.bytes) for finding in result.findings] == [("put_off_frees", 48 * MIB)]


def test_a_workspace_is_named_and_a_tensor_of_its_size_is_not(measure):
    factor = torch.ones(8, 8, device="cuda")
    torch._C._cuda_clearCublasWorkspaces()

    def product():
        with label("same size"):
            other = tensor(32)
        with label("linear"):
            return other, factor @ factor

    _graph = captured(product)
    kept = column(measure().graphs[0].labels, "kept")
    assert (kept.pop("linear/(cuBLAS workspace)"), kept.pop("same size")) == (32, 32)
    assert kept.keys() == {"", "linear"}


class Trainee(nn.Module):
    """With 1024 rows of floats, `up` and `act` each give 16 MiB, and `down` 1 MiB. Each weight has 4 MiB."""

    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(256, 4096, bias=False), nn.GELU(), nn.Linear(4096, 256, bias=False)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


def test_a_training_step_shows_whose_activations_make_the_peak_captured_or_eager(measure, tmp_path):
    gc.collect()  # An earlier test's graph, when it is freed, takes the workspaces of its stream with it.
    model, x, stream = Trainee().cuda(), torch.ones(1024, 256, device="cuda"), torch.cuda.Stream()

    def train():
        model.zero_grad()
        model(x).sum().backward()

    with torch.cuda.stream(stream):  # So that both threads have their workspaces already.
        train()
        model.zero_grad()
        with graphlabel.label_modules(model), graphlabel.profile(tmp_path / "eager.json", profile_memory=True):
            train()
    _graph = captured(train, model=model, stream=stream)
    # The peak comes as backward of `down` computes its two gradients, of 16 and 4 MiB, while `up` and `act` still have
    # their results saved, and a copy of 1 MiB of the incoming gradient is alive.
    for labels in (measure().graphs[0].labels, graphlabel.memory(tmp_path / "eager.json").eager.labels):
        peak, backward = column(labels, "peak"), column(labels, "peak_backward")
        assert (peak["up"], peak["act"], peak["down"]) == (16, 16, backward["down"])
        assert 20 <= backward["down"] <= 21 and backward.keys() == {"", "down"}
        assert {path: size for path, size in column(labels, "kept").items() if path} == {"up": 4, "down": 4}


def random_program(seed, enter):
    choose, alive = random.Random(seed), []

    def block(path, depth):
        for _ in range(choose.randrange(2, 6)):
            action = choose.random()
            if action < 0.3 and depth:
                name = choose.choice("abc")
                with label(name):
                    enter((*path, name))
                    block((*path, name), depth - 1)
                enter(path)
            elif action < 0.7 or not alive:
                size = choose.choice((1, 513, 300_000, 2 * MIB + 1, 11 * MIB, 40 * MIB))
                alive.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            else:
                alive.pop(choose.randrange(len(alive)))

    for _ in range(4):
        block((), 3)
    return alive, tensor(1)


def from_history(entries):
    """The four figures by path, from torch's entries, to which the program gave its path as metadata."""
    figures, live, at_peak = {name: Counter() for name in ("allocated", "peak", "kept", "grew")}, {}, {}

    def add(name, entry):
        path = tuple(json.loads(entry["user_metadata"] or "[]"))
        for depth in range(len(path) + 1):
            figures[name][path[:depth]] += entry["size"]

    for entry in entries:
        if entry["action"] in ("segment_alloc", "segment_map"):
            add("grew", entry)
        elif entry["action"] == "free_completed":
            live.pop(entry["addr"], None)
        elif entry["action"] == "alloc":
            add("allocated", entry)
            live[entry["addr"]] = entry
            at_peak = max(at_peak, dict(live), key=lambda blocks: sum(each["size"] for each in blocks.values()))
    for name, blocks in (("peak", at_peak), ("kept", live)):
        for entry in blocks.values():
            add(name, entry)
    return figures


@pytest.fixture
def history():
    torch.cuda.memory._record_memory_history("all", context=None)
    yield lambda: torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)


@pytest.fixture(params=[False, True], ids=["plain", "expandable_segments"])
def segments(request):
    torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{request.param}")
    yield request.param
    torch._C._accelerator_setAllocatorSettings("expandable_segments:False")


@pytest.mark.skipif(torch.__version__ < "2.12", reason="needs a history whose entries have a pool and metadata")
def test_random_programs_against_torchs_own_history(measure, history, segments):
    pool, kept, expected = torch.cuda.graph_pool_handle(), [], []
    for seed in seeds(8):
        start = len(history())
        kept.append(
            captured(random_program, seed, lambda p: torch._C._cuda_setMemoryMetadata(json.dumps(p)), pool=pool)
        )
        entries = [entry for entry in history()[start:] if tuple(entry["pool_id"]) == pool]
        assert not segments or "segment_alloc" not in {entry["action"] for entry in entries}
        expected.append(from_history(entries))
        kept[-1][1][0].clear()
    torch._C._cuda_setMemoryMetadata("")
    result = measure()
    for graph, figures in zip(result.graphs, expected, strict=True):
        for name, sums in figures.items():
            assert column(graph.labels, name) == {"/".join(path): size / MIB for path, size in sums.items()}
    assert result.reserved_bytes == reserved_by_torch(kept[0][0])


def test_recording_disturbs_nothing(history):
    def observed(memory):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        base, start = torch.cuda.memory_allocated(), len(history())
        tensor(500)
        with graphlabel.capture(memory=memory) as graph:
            result = step()
        entries = [(entry["action"], entry["size"], entry.get("user_metadata")) for entry in history()[start + 1 : -1]]
        pool = [each for each in torch.cuda.memory_snapshot() if tuple(each["segment_pool_id"]) == graph.pool()]
        layout = sorted([(block["size"], block["state"]) for block in segment["blocks"]] for segment in pool)
        del result
        return torch.cuda.max_memory_allocated() - base, entries, layout, [g.nodes for g in saved_graphs()]

    # The first capture of a process sets up the random generator, and on an older torch takes one snapshot.
    observed("reserved_bytes_by_private_pools" not in torch._C._cuda_memoryStats(0))
    plain = observed(False)
    assert plain[0] == 500 * MIB and len(plain[1]) > 15
    assert observed(True) == plain


def test_a_trace_has_the_memory_of_graphs_that_it_does_not_replay(tmp_path):
    graphlabel.install(memory=True, modules=False)
    pool, graphs = torch.cuda.graph_pool_handle(), [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for scale, graph in enumerate(graphs, 1):
        with torch.cuda.graph(graph, pool=pool):
            step(scale)
    with graphlabel.profile(tmp_path / "trace.json"):
        graphs[0].replay()
    assert [len(graph.nodes) for graph in graphs_in(tmp_path / "trace.json")] == [5, 0]
    assert graphlabel.summarize(tmp_path / "trace.json").warnings == ()
    graphlabel.annotate(tmp_path / "trace.json", tmp_path / "copy.pftrace")
    for name in ("trace.json", "copy.pftrace"):
        result = graphlabel.memory(tmp_path / name)
        assert [graph.labels[0].peak_bytes for graph in result.graphs] == [76 * MIB, 152 * MIB]
        assert result.reserved_bytes == reserved_by_torch(graphs[0])


def test_graphs_that_were_not_recorded_are_counted_and_their_share_of_a_pool_is_named(measure):
    with graphlabel.capture() as first:
        held = tensor(40)
    assert saved_graphs()[0].memory is None
    _second = captured(tensor, 30, pool=first.pool())
    result = measure()
    (pool,) = result.pools
    assert (pool.reserved_bytes, pool.peak_bytes, pool.other_bytes) == (70 * MIB, held.numel() + 30 * MIB, 40 * MIB)
    assert [(warning.code, warning.count) for warning in result.warnings] == [("memory_not_recorded", 1)]


def _first_recording_in_an_older_pool(file):
    with graphlabel.capture() as first:
        held = tensor(40)
    _second = captured(tensor, 30, pool=first.pool())
    del held
    _third = captured(tensor, 40, pool=first.pool())
    graphlabel.save_labels(file)
    return [graph.memory.pool_peak for graph in saved_graphs()[1:]]


def test_a_pool_that_is_older_than_the_first_recording(tmp_path):
    peaks = in_fresh_process(_first_recording_in_an_older_pool, str(tmp_path / "labels.json"))
    (pool,) = graphlabel.memory(tmp_path / "labels.json").pools
    assert (peaks, pool.reserved_bytes, pool.other_bytes) == ([70 * MIB] * 2, 70 * MIB, 40 * MIB)


@pytest.mark.parametrize(("version", "cause"), [("2.5.1", "before torch 2.8"), (None, "C\\+\\+ compiler")])
def test_where_it_cannot_record_it_says_so_and_still_labels(monkeypatch, tmp_path, version, cause):
    from graphlabel._torch_private import allocator_log, native

    # Without the caches, which hold the tracker that other tests have attached.
    monkeypatch.setattr(allocator_log, "_attached_library", allocator_log._attached_library.__wrapped__)
    monkeypatch.setattr(native, "_library_or_reason", native._library_or_reason.__wrapped__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    if version:
        monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    with pytest.warns(RuntimeWarning, match=f"memory is not recorded: .*{cause}"):
        _graph = captured(step)
    (graph,) = saved_graphs()
    assert graph.memory is None and len(graph.scopes) == 4


def test_a_capture_that_runs_out_of_memory_names_its_largest_owners():
    def layers():
        held = []
        for number in range(5):  # The device has 80 GiB.
            with label(f"layers.{number}"):
                for name, gib in (("attention", 16), ("mlp", 4)):
                    with label(name):
                        held.append(torch.empty(gib << 30, dtype=torch.uint8, device="cuda"))
                tensor(1)
                held.append(torch.empty((number == 2) << 36, dtype=torch.uint8, device="cuda"))

    with pytest.raises(torch.OutOfMemoryError) as caught:
        captured(layers)
    guide = (ROOT / "docs/guide/memory.md").read_text()
    assert guide.rpartition("```text\n")[2].removesuffix("\n```\n") in "".join(traceback.format_exception(caught.value))

    # The next capture begins while that error is being handled, and is not to blame for it.
    try:
        raise torch.OutOfMemoryError("earlier")
    except torch.OutOfMemoryError as earlier:
        captured(step)
        assert "graphlabel" not in "".join(traceback.format_exception_only(earlier))
    del caught
    gc.collect()
    torch.cuda.empty_cache()


def test_the_command_records_it_with_no_change_to_the_program(tmp_path):
    (tmp_path / "program.py").write_text(
        "import torch\n"
        "model, x = torch.nn.Sequential(torch.nn.ReLU()), torch.ones(4 << 20, device='cuda')\n"
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):\n"
        "    y = model(x)\n"
        "graph.replay()\n"
        "with torch.cuda.graph(never_replayed := torch.cuda.CUDAGraph()):\n"
        "    z = model(x[: 3 << 20])\n"
    )
    environment = null_device.environment() | {"GRAPHLABEL_SAVE": "labels.json"}
    done = run("run", "--memory", "-o", "trace.json", "--replays", 1, "program.py", env=environment, cwd=tmp_path)
    assert done.returncode == 0 and "1 graph reserves 16.0 MiB in 1 pool." in done.stdout, done.stderr
    saved = graphlabel.memory(tmp_path / "labels.json")
    assert [column(graph.labels, "kept") for graph in saved.graphs] == [{"": 16, "0": 16}, {"": 12, "0": 12}]


def test_the_map_grows_with_labels_and_not_with_allocations():
    def allocate(times):
        for _ in range(times):
            with label("layer"):
                torch.empty(8, device="cuda")
        return tensor(1)

    _graphs = [captured(allocate, times) for times in (1, 5000)]
    few, many = (graph.memory for graph in saved_graphs())
    assert (many.allocations, len(many.owners)) == (5001, len(few.owners))


def test_a_fault_in_measuring_is_a_warning_and_the_graph_keeps_its_labels(monkeypatch):
    monkeypatch.setattr("graphlabel._capture.memory.live_bytes", None)
    with pytest.warns(RuntimeWarning, match="fault_memory|memory is not recorded, because"):
        _graph = captured(step)
    assert len(saved_graphs()[0].scopes) == 4
