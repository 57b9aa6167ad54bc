"""What `capture` and `label` put into the label map."""

import asyncio
import gc
import threading
import weakref

import pytest
import torch
from cuda.bindings import driver

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import by_kernel, column, in_fresh_process, paths, profiled, saved, saved_graphs
from tests.null_device import gpu
from tests.null_device.gpu import launch

pytestmark = null_device.required()


def test_nested_and_repeated_labels():
    with capture(name="g") as _graph:
        launch("before")
        for _ in range(2):
            with label("layer"):
                launch("own")
                with label("inner"):
                    launch("deep")
                with label("empty"):
                    pass
        launch("after")
    graph = saved("g")
    assert paths(graph) == ["", "layer", "layer/inner", "layer", "layer/inner", ""]
    assert [scope.name for scope in graph.scopes] == ["layer", "inner", "layer", "inner"]
    assert [node.deps for node in graph.nodes] == [(), (0,), (1,), (2,), (3,), (4,)]
    assert [node.id for node in graph.nodes] == ([0, 1, 2, 3, 4, 5] if gpu.bindings_have_ids() else [None] * 6)


def test_decorators():
    class Thing:
        @label("method")
        def method(self):
            launch("m")

        @label("static")
        @staticmethod
        def static():
            launch("s")

    @label("recursive")
    def recurse(depth):
        """Its docstring."""
        return recurse(depth - 1) if depth else launch("r")

    with capture(name="g") as _graph:
        Thing().method()
        Thing().static()
        recurse(1)
    assert by_kernel(saved("g")) == {"m": "method", "s": "static", "r": "recursive/recursive"}
    assert (recurse.__name__, recurse.__doc__) == ("recurse", "Its docstring.")


def test_a_decorated_generator_is_labelled_only_while_it_runs():
    @label("generator")
    def generate():
        try:
            launch((yield))
            yield
        except KeyError:
            launch("thrown")
            yield
        finally:
            launch("closed")

    with capture(name="g") as _graph:
        generator = generate()
        next(generator)
        launch("between")
        with label("caller"):
            generator.send("sent")
        generator.throw(KeyError())
        generator.close()
    assert by_kernel(saved("g")) == {
        "between": "",
        "sent": "caller/generator",
        "thrown": "generator",
        "closed": "generator",
    }


def test_decorated_coroutines_that_interleave():
    @label("a")
    async def first():
        await asyncio.sleep(0)
        launch("a")
        return 1

    @label("b")
    async def items():
        await asyncio.sleep(0)
        launch("b")
        yield 2

    async def second():
        return [(launch("consumer"), item)[1] async for item in items()]

    async def both():
        return await asyncio.gather(first(), second())

    with capture(name="g") as _graph:
        assert asyncio.run(both()) == [1, [2]]
    assert by_kernel(saved("g")) == {"a": "a", "b": "b", "consumer": ""}


def test_labels_left_out_of_turn():
    first, second = label("first"), label("second")
    with capture(name="g") as _graph:
        first.__enter__()
        second.__enter__()
        launch("both")
        first.__exit__(None, None, None)
        launch("one")
        second.__exit__(None, None, None)
        launch("none")
    assert by_kernel(saved("g")) == {"both": "first/second", "one": "second", "none": ""}


@pytest.mark.parametrize("name", ["注意/力 🚀", 'quote " and \\ and\nline', "50%?x", "", "nul\0"])
def test_any_name_survives_the_trace(name):
    def step():
        with label(name, meta={name: name}):
            launch()

    with capture() as graph:
        step()
    for summary in (profiled(graph.replay), profiled(step)):
        assert [row["path"] for row in summary["labels"] if row["self_events"]] == [[name]]


def test_a_lone_surrogate_is_spelled_out():
    with capture(name="\ud800") as _graph, label("a\udfff"):
        launch()
    assert paths(saved("\\ud800")) == ["a\\udfff"]


def test_a_name_must_be_a_string():
    with pytest.raises(TypeError, match="takes a name"):
        label(lambda: None)


def test_meta_is_a_snapshot_that_json_can_hold():
    meta = {"sizes": [1], "nan": float("nan"), 3: torch.float16, "tensor": torch.ones(2), "object": object()}
    meta["huge"], meta["loop"] = 1 << 80, meta
    with capture(name="g", meta=meta) as _graph, label("a", meta={"sizes": meta["sizes"]}):
        meta["sizes"].append(2)
        launch()
    meta.clear()
    graph = saved("g")
    assert graph.scopes[0].meta == {"sizes": [1]}
    assert graph.meta == {
        "sizes": [1],
        "nan": "nan",
        "3": "torch.float16",
        "tensor": "<torch.float32 [2]>",
        "object": "<object>",
        "huge": 1 << 80,
        "loop": "<dict>",
    }


def test_nesting_beyond_the_limit_is_cut():
    @label("x")
    def recurse(depth):
        return recurse(depth - 1) if depth > 1 else launch()

    with pytest.warns(RuntimeWarning, match="over 256 deep"), capture(name="g") as _graph:
        recurse(300)
    assert paths(saved("g")) == ["/".join(["x"] * 256)]


def test_a_label_entered_before_its_stream_joins():
    side = torch.cuda.Stream()
    with capture(name="g") as _graph:
        main = torch.cuda.current_stream()
        launch("fork")
        with torch.cuda.stream(side), label("side"):
            side.wait_stream(main)
            launch("left")
        with label("main"):
            launch("right")
        main.wait_stream(side)
        launch("join")
    graph = saved("g")
    assert paths(graph) == ["", "side", "main", ""]
    assert [sorted(node.deps) for node in graph.nodes] == [[], [0], [0], [1, 2]]


def test_labels_around_the_capture_are_outer_and_appear_once():
    with label("decode", meta={"size": (1,)}), torch.profiler.record_function("setup"), capture(name="g") as graph:
        with label("attention"):
            launch()
        launch()
    assert [(scope.name, scope.outer) for scope in saved("g").scopes] == [("decode", True), ("attention", False)]
    expected = {"decode": 1, "decode/attention": 1}
    assert column(profiled(graph.replay)) == expected
    assert column(profiled(label("decode")(graph.replay))) == expected


def test_many_graphs_have_distinct_names_and_their_own_labels():
    graphs = []
    for number in range(20):
        with capture() as graph, label(str(number)):
            launch()
        graphs.append(graph)
    assert len({graph.name for graph in saved_graphs()}) == 20
    assert column(profiled(graphs[7].replay)) == {"7": 1}


def test_equal_captures_share_an_entry():
    graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for graph in graphs:
        with capture(graph, name="g"), label("a"):
            launch()
    assert column(profiled(lambda: [graph.replay() for graph in graphs])) == {"a": 2}
    assert len(saved_graphs()) == 1


@pytest.mark.skipif(torch.__version__ < (2, 12) or not gpu.bindings_have_ids(), reason="no ids in traces or bindings")
def test_keep_graph_and_instantiating_again():
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with capture(graph, name="g"), label("a"):
        launch()
    assert saved("g").exec_ids == ()
    ids = []

    def twice():
        for _ in range(2):
            graph.instantiate()
            graph.replay()
            ids.append(driver.cuGraphExecGetId(graph.raw_cuda_graph_exec())[1])

    summary = profiled(twice)
    assert (column(summary), summary["sources"]["id"]) == ({"a": 2}, 2)
    assert saved("g").exec_ids == tuple(ids)


def test_reset_and_capture_again():
    with capture(name="old") as graph, label("old"):
        launch()
    graph.reset()
    assert saved_graphs() == ()
    with torch.cuda.graph(graph):
        launch()
    assert column(profiled(graph.replay)) == {"": 1}


def test_an_empty_capture():
    with capture(name="g") as graph, label("a"):
        pass
    assert (saved("g").nodes, saved("g").scopes) == ((), ())
    assert column(profiled(graph.replay)) == {}


def test_an_exception_inside_a_label_and_inside_a_capture():
    with pytest.raises(ValueError, match="mine"), capture(name="g") as _graph:
        with pytest.raises(KeyError), label("failed"):
            launch("first")
            raise KeyError
        launch("second")
        with label("fatal"):
            raise ValueError("mine")
    assert by_kernel(saved("g")) == {"first": "failed", "second": ""}


def invalidate_a_capture():
    stream, x = torch.cuda.Stream(), torch.ones(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    graphlabel.install()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        with pytest.raises(RuntimeError, match="not permitted"), label("a"), label("b"):
            x.item()
        with pytest.raises(RuntimeError, match="previous error"):
            graph.capture_end()
    assert saved_graphs() == ()
    following = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # On torch 2.5, `torch.cuda.graph` cannot be entered after a failed capture.
        following.capture_begin()
        with label("fine"):
            launch()
        following.capture_end()
    (labelled,) = saved_graphs()
    return paths(labelled), gpu.take_illegal_calls()


def test_an_invalidated_capture_is_not_touched_again():
    """In a process of its own, because an older torch cannot enter `torch.cuda.graph` after a failed capture."""
    assert in_fresh_process(invalidate_a_capture) == [["fine"], 0]


def test_a_capture_whose_end_we_missed_is_not_touched_again():
    graphlabel.install()
    missed, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        missed.capture_begin()
        torch._C._CUDAGraph.capture_end(missed)
    with capture(name="next", stream=stream) as _graph, label("a"):
        launch()
    assert [paths(graph) for graph in saved_graphs()] == [["a"]]
    missed.reset()


def test_freed_graphs_leave_nothing_behind():
    model, x = torch.nn.Sequential(torch.nn.ReLU()), torch.ones(2, device="cuda")

    def recapture(times):
        for number in range(times):
            with capture(model=model) as graph, label(f"step {number}"):
                model(x)
        return weakref.ref(graph)

    def ours():
        gc.collect()
        packages = ("graphlabel", "trace_tools")
        return [item for item in gc.get_objects() if str(type(item).__module__).startswith(packages)]

    gc.disable()
    try:
        assert recapture(1)() is None  # At once: a graph holds GPU memory.
    finally:
        gc.enable()
    before = ours()  # Held, so that none of them is freed meanwhile and hides a new one.
    recapture(100)
    assert len(ours()) == len(before)
    assert saved_graphs() == ()


def test_a_capture_that_we_do_not_see_warns_once():
    graph = torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match=r"capture\(\).*install\(\)") as caught, torch.cuda.graph(graph):
        for _ in range(3):
            with label("a"):
                launch()
    assert len(caught) == 1


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    return thread


def test_a_second_thread_that_launches_into_the_capture():
    def work():
        with label("pool"), torch.cuda.stream(stream), label("worker"):
            launch("theirs")

    with capture(name="g") as _graph, label("main"):
        stream = torch.cuda.current_stream()
        launch("first")
        in_thread(work).join()
        launch("last")
    assert by_kernel(saved("g")) == {"first": "main", "theirs": "main/pool/worker", "last": "main"}


def overlapping(stream, meanwhile):
    """Calls `meanwhile` while another thread is inside the label `worker` on `stream`."""
    entered, done = threading.Event(), threading.Event()

    def work():
        with torch.cuda.stream(stream), label("worker"):
            launch("theirs")
            entered.set()
            done.wait()

    thread = in_thread(work)
    entered.wait()
    meanwhile()
    done.set()
    thread.join()


@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream], ids=["legacy", "own"])
def test_an_unrelated_thread_changes_nothing(make_stream):
    stream = make_stream()
    with capture(name="g") as _graph, label("main"):
        overlapping(stream, lambda: launch("ours"))
    assert by_kernel(saved("g")) == {"ours": "main"}


@pytest.mark.parametrize("ours", [label("inner")(launch), launch], ids=["labelled", "bare"])
def test_threads_that_launch_at_once_get_what_they_share(ours):
    side = torch.cuda.Stream()
    with pytest.warns(RuntimeWarning, match="several threads"), capture(name="g") as _graph, label("main"):
        side.wait_stream(torch.cuda.current_stream())
        overlapping(side, lambda: ours("ours"))
        with label("later"):
            launch("later")
        torch.cuda.current_stream().wait_stream(side)
    assert by_kernel(saved("g")) == {"theirs": "main", "ours": "main", "later": "main/later"}


def test_two_threads_capture_at_once():
    """Not with `torch.cuda.graph`, which waits for the whole device as it begins, and so spoils the other capture."""
    graphlabel.install()
    turn, graphs = threading.Barrier(2, timeout=30), {name: torch.cuda.CUDAGraph() for name in "ab"}

    def run(name):
        with torch.cuda.stream(torch.cuda.Stream()):
            graphs[name].capture_begin(capture_error_mode="thread_local")
            with label(name):
                turn.wait()
                launch(name)
                turn.wait()
            graphs[name].capture_end()

    for thread in [in_thread(lambda name=name: run(name)) for name in "ab"]:
        thread.join()
    assert sorted(list(by_kernel(graph).items()) for graph in saved_graphs()) == [[("a", "a")], [("b", "b")]]


def test_a_label_left_on_another_thread_does_not_stay_open():
    scope = label("moved")
    scope.__enter__()
    in_thread(lambda: scope.__exit__(None, None, None)).join()
    with capture(name="g") as _graph:
        launch()
    assert paths(saved("g")) == [""]
