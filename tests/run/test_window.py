"""`graphlabel run -o`: which replays are profiled, and what happens to programs that do not play along."""

import json
import signal
import textwrap

import pytest
import torch

import graphlabel
from tests import null_device
from tests.run.support import codes, events, simulated, traces_in

pytestmark = null_device.required()


def test_the_window_has_exactly_its_replays_each_with_the_ranges_around_it(tmp_path):
    program = """
    from torch.profiler import record_function
    class Graphed(torch.nn.Module):
        def forward(self, number):
            with record_function(f"replay{number}"):
                graph.replay()
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.graphed = Graphed()
        def forward(self, number):
            self.graphed(number)
    with record_function("train"):
        graph, model = capture(), Model()
        for number in range(7):
            model(number)
            assert os.path.exists("out/t.json.zst") == (number >= 4)
    """
    done = simulated(tmp_path, program, "-o", "out/t.json.zst", "--skip", 2, "--replays", 3)
    assert events(tmp_path / "out/t.json.zst") == {f"train/graphed/replay{n}/{m}": 1 for n in (2, 3, 4) for m in (0, 1)}
    assert "graphlabel: wrote out/t.json.zst (3 replays)\n" in done.stderr and codes(done) == []
    assert "replay3" in done.stdout


@pytest.mark.parametrize(("graphs", "options", "replays"), [(2, (), 20), (24, (), 97), (24, ("--replays", 20), 20)])
def test_by_default_the_window_has_four_whole_steps_however_many_graphs_each_has(tmp_path, graphs, options, replays):
    program = f"graphs = [capture() for _ in range({graphs})]\nfor graph in 12 * graphs: graph.replay()"
    done = simulated(tmp_path, program, "-o", "t.json", *options)
    assert events(tmp_path / "t.json") == {"0": replays, "1": replays} and codes(done) == []
    assert ("no loop shows" in done.stdout) == (replays < graphs)


@pytest.mark.parametrize(
    "ending, status", [("1 / 0", 1), ("raise KeyboardInterrupt", -signal.SIGINT), ("os._exit(5)", 5)]
)
def test_a_program_that_ends_inside_the_window_gives_what_it_has_over_the_old_file(tmp_path, ending, status):
    (tmp_path / "t.json").write_text("old")
    done = simulated(tmp_path, f"replay(capture(), 3)\n{ending}", "-o", "t.json", "--force", status=status)
    assert traces_in(tmp_path) == ["t.json"] and events(tmp_path / "t.json") == {"0": 3, "1": 3}
    assert codes(done) == ["window_short"] and done.stdout


@pytest.mark.parametrize(
    "program, status, code",
    [
        ("capture()", 0, "nothing_to_profile"),
        ("replay(capture(), 2)", 0, "window_not_reached"),
        ("replay(capture(), 3); os.kill(os.getpid(), 15)", -signal.SIGTERM, "window_lost"),
    ],
)
def test_with_no_trace_it_says_why_and_leaves_the_old_file(tmp_path, program, status, code):
    (tmp_path / "t.json").write_text("old")
    done = simulated(tmp_path, program, "-o", "t.json", "--force", "--skip", 2, status=status)
    assert (codes(done), done.stdout) == ([code], "")
    assert traces_in(tmp_path) == ["t.json"] and (tmp_path / "t.json").read_text() == "old"


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    done = simulated(
        tmp_path, "open('t.json', 'w').write('theirs'); replay(capture(), 1); print(os.getpid())", "-o", "t.json"
    )
    assert (tmp_path / "t.json").read_text() == "theirs"
    assert events(tmp_path / f"t.pid{done.stdout.split()[0]}.json") == {"0": 1, "1": 1}


def test_a_trace_that_cannot_be_written_does_not_stop_the_program(tmp_path):
    program = "open('out', 'w').close(); replay(capture(), 3); print('ran on')"
    done = simulated(tmp_path, program, "-o", "out/t.json", "--replays", 2)
    assert (done.stdout, codes(done)) == ("ran on\n", ["trace_unwritable"])
    assert "has no trace: " in done.stderr


OWN_PROFILER = """
graph = capture()
def profile_itself():
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=lambda p: p.export_chrome_trace("own.json")) as own:
        for _ in range(3):
            graph.replay()
            own.step()
"""


@pytest.mark.parametrize(
    "steps, ours, warnings",
    [
        ("profile_itself()", 0, ["own_profiler"]),
        ("profile_itself(); replay(graph, 9)", 4, []),
        ("replay(graph, 1); profile_itself(); replay(graph, 9)", 1, ["window_short"]),
        ("replay(graph, 9); profile_itself()", 4, []),
    ],
)
def test_the_programs_own_profiler_comes_first(tmp_path, steps, ours, warnings):
    done = simulated(tmp_path, OWN_PROFILER + steps, "-o", "t.json", "--replays", 4)
    assert events(tmp_path / "own.json") == {"0": 2, "1": 2}
    assert codes(done) == warnings
    assert events(tmp_path / "t.json") == {"0": ours, "1": ours} if ours else traces_in(tmp_path) == ["own.json"]


def test_a_window_neither_begins_nor_ends_inside_backward(tmp_path):
    """The second replay of each step is the backward graph's."""
    program = """
    model = torch.nn.Sequential(torch.nn.Linear(4, 4)).cuda()
    x = torch.ones(2, 4, requires_grad=True, device="cuda")
    graphed = torch.cuda.make_graphed_callables(model, (x,))
    for step in range(4):
        graphed(x).sum().backward()
        assert os.path.exists("t.json") == (step >= 2)
    """
    simulated(tmp_path, program, "-o", "t.json", "--skip", 1, "--replays", 4)
    summary = graphlabel.summarize(tmp_path / "t.json")
    assert [graph.replays for graph in summary.graphs] == [2, 2]


def test_replays_on_threads_that_come_and_go(tmp_path):
    program = """
    import threading
    graph = capture()
    for _ in range(2):
        thread = threading.Thread(target=replay, args=[graph, 2])
        thread.start()
        thread.join()
    """
    done = simulated(tmp_path, program, "-o", "t.json", "--replays", 5)
    if "profile_all_threads" in torch.profiler._ExperimentalConfig.__init__.__doc__:
        assert events(tmp_path / "t.json") == {"0": 4, "1": 4}
    else:
        assert codes(done) == ["window_not_reached"]


def test_a_worker_forked_inside_the_window_writes_nothing_and_can_exit(tmp_path):
    program = """
    graph = capture()
    replay(graph, 1)
    assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4
    for _ in range(2):  # Inside the window, and after it.
        if os.fork() == 0:
            __import__("signal").alarm(60)
            print("child")
            sys.exit(3)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
        replay(graph, 5)
    """
    done = simulated(tmp_path, program, "-o", "t.json", "--replays", 3)
    assert traces_in(tmp_path) == ["t.json"] and codes(done) == [] and done.stdout.startswith("child\nchild\n")
    assert [graph.replays for graph in graphlabel.summarize(tmp_path / "t.json").graphs] == [3]


def test_eager_steps_are_calls_of_the_model_and_not_of_its_loss_and_ops_gives_them_shapes(tmp_path):
    program = """
    model, loss = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).cuda(), torch.nn.MSELoss()
    x = torch.ones(2, 4).cuda()
    for step in range(5):
        with torch.profiler.record_function(f"step{step}"):
            loss(model(x), x).backward()
    """
    done = simulated(tmp_path, program, "-o", "t.json", "--eager", "--skip", 1, "--replays", 2, "--ops")
    rows = {row.path: row for row in graphlabel.summarize(tmp_path / "t.json").labels}
    assert {path[0] for path in rows if path} == {"step1", "step2"}
    assert rows["step1", "0"].events == rows["step2", "0"].events and rows["step2", "0"].backward_ns
    assert "(2 model calls)" in done.stderr
    trace = json.loads((tmp_path / "t.json").read_text())
    products = [event["args"] for event in trace["traceEvents"] if event["name"] == "aten::addmm"]
    assert [product["Input Dims"][:3] for product in products] == 2 * [[[4], [2, 4], [4, 4]]]


@pytest.mark.parametrize("options", [[], ["--eager"]], ids=["replays", "eager"])
def test_a_window_costs_no_compilation_and_no_graph_break(tmp_path, options):
    program = """
    graph, graphs = capture(), []
    class Model(torch.nn.Linear):
        def forward(self, x):
            with torch.profiler.record_function("inside"):
                return super().forward(x).relu()
    def backend(traced, _):
        graphs.append(traced)
        return traced
    model = torch.compile(torch.nn.Sequential(Model(4, 4)).cuda(), backend=backend, fullgraph=True)
    for _ in range(6):
        model(torch.ones(2, 4).cuda()).sum().backward()
        graph.replay()
    assert len(graphs) == 1 and os.path.exists("t.json")
    """
    modules = "--modules" if torch.__version__ >= "2.10" else "--no-modules"  # Which would warn.
    simulated(tmp_path, program, "-o", "t.json", "--skip", 2, "--replays", 2, modules, *options)
    assert [graph.replays for graph in graphlabel.summarize(tmp_path / "t.json").graphs] == [2]


@pytest.mark.xfail(torch.__version__ < "2.13", reason="an older torch may refuse to start the second profiler")
def test_their_profiler_on_a_thread_that_cannot_stop_ours(tmp_path):
    program = """
    import threading
    replay(graph, 1)
    thread = threading.Thread(target=profile_itself)
    thread.start()
    thread.join()
    replay(graph, 9)
    """
    done = simulated(tmp_path, OWN_PROFILER + textwrap.dedent(program), "-o", "t.json")
    assert events(tmp_path / "own.json") == {"0": 2, "1": 2}
    assert codes(done) == ["own_profiler"] and traces_in(tmp_path) == ["own.json"]


FULL_DISKS = {
    "of the trace": (
        """
        def replace(*_):
            raise OSError(28, os.strerror(28))
        graph = capture()
        os.replace = replace
        """,
        "t.json: cannot be written (No space left on device)",
    ),
    # The profiler's own export is cut off, and says nothing to Python.
    "of the temporary folder": (
        """
        import resource
        graph = capture()
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        """,
        "could not write all of its trace",
    ),
}


@pytest.mark.parametrize("disk", FULL_DISKS)
def test_a_full_disk_is_named_as_the_cause(tmp_path, disk):
    program, cause = FULL_DISKS[disk]
    done = simulated(tmp_path, textwrap.dedent(program) + "replay(graph, 20)", "-o", "t.json")
    assert codes(done) == ["trace_unwritable"] and cause in done.stderr and "--replays" not in done.stderr
    assert traces_in(tmp_path) == []
