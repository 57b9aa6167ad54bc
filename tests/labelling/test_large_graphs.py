"""Graphs that are too large to count at every label's edge. Most tests here make that true of every graph."""

import contextlib
import os
import random
import warnings

import pytest
import torch

from graphlabel import capture, label
from graphlabel._capture import node_counts
from tests import null_device
from tests.labelling import test_capture, test_driver
from tests.labelling.support import by_kernel, paths, saved
from tests.null_device import gpu, settings
from tests.null_device.gpu import launch

pytestmark = null_device.required()
ROUNDS = int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 60))


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(node_counts, "SMALL_GRAPH", 0)


def unseen_wait(stream, event):
    """As C++ code does it."""
    torch._C._CudaEventBase.wait(event, stream)


def test_the_number_of_counts_does_not_grow_with_the_graph():
    def counts(nodes):
        before = gpu.counts()
        with capture(name=str(nodes)) as _graph:
            for number in range(nodes // 10):
                with label(str(number)):
                    for _ in range(10):
                        launch()
        assert paths(saved(str(nodes))) == [str(node // 10) for node in range(nodes)]
        return gpu.counts() - before

    assert counts(2000) == counts(6000)


class RandomProgram:
    """Labels, launches, waits and collectives in any order, on four streams. A kernel's name ends with its path."""

    def __init__(self, seed, wait):
        self.random, self.wait, self.path = random.Random(seed), wait, []
        self.main = torch.cuda.current_stream()
        *self.sides, self.hidden = (torch.cuda.Stream() for _ in range(4))
        self.joined, self.events = [self.main], []

    def run(self):
        self.launch()
        self.events.append(self.main.record_event())
        self.body(0)
        for stream in self.joined[1:]:
            self.main.wait_stream(stream)

    def body(self, depth):
        for _ in range(self.random.randint(0, 4) if depth else 30):
            actions = [self.launch, self.launch, self.record, self.wait_for_any, self.collective]
            action = self.random.choice(actions + [self.in_label, self.in_label, self.on_stream] * (depth < 4))
            action(depth)

    def launch(self, depth=0):
        launch("in " + "/".join(self.path))

    def record(self, depth):
        self.events.append(torch.cuda.current_stream().record_event())

    def wait_for_any(self, depth):
        stream = self.random.choice([self.main, *self.sides])
        self.wait(stream, self.random.choice(self.events))
        self.note_joined(stream)

    def collective(self, depth):
        """As torch starts one with `async_op=True`: on a stream of its own, which Python never sees."""
        unseen_wait(self.hidden, torch.cuda.current_stream().record_event())
        self.note_joined(self.hidden)
        with torch.cuda.stream(self.hidden):
            self.launch()
            self.record(depth)

    def note_joined(self, stream):
        if stream not in self.joined:
            self.joined.append(stream)

    def in_label(self, depth):
        self.path.append(str(self.random.randrange(1000)))
        with label(self.path[-1]):
            self.body(depth + 1)
        self.path.pop()

    def on_stream(self, depth):
        with torch.cuda.stream(self.random.choice([each for each in self.joined if each != self.hidden])):
            self.body(depth + 1)


def found_and_true_paths(seed, wait):
    stream = torch.cuda.Stream()
    with capture(name=str(seed), stream=stream) as _graph:
        RandomProgram(seed, wait).run()
    graph = saved(str(seed))
    return paths(graph), [node.name.removeprefix("in ") for node in graph.nodes]


@pytest.mark.parametrize("small", [0, 20])
def test_every_node_of_a_random_program_has_its_path(small, monkeypatch):
    monkeypatch.setattr(node_counts, "SMALL_GRAPH", small)
    for seed in range(ROUNDS):
        found, true = found_and_true_paths(seed, torch.cuda.Stream.wait_event)
        assert found == true, seed


@pytest.mark.parametrize(
    ("wait", "prunes", "most_lost"),
    [(torch.cuda.Stream.wait_event, True, 0.01), (unseen_wait, False, 0.2), (unseen_wait, True, 0.2)],
)
def test_a_label_that_cannot_be_proven_is_shortened_with_a_warning(all_large, wait, prunes, most_lost):
    settings.prunes_edges = prunes
    nodes = shortened = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(ROUNDS):
            for found, true in zip(*found_and_true_paths(seed, wait), strict=True):
                assert not found or f"{true}/".startswith(f"{found}/"), seed
                nodes, shortened = nodes + 1, shortened + (found != true)
    assert shortened <= most_lost * nodes
    assert not shortened or "[hidden_stream]" in str(caught[0].message)


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_branch_from_an_old_node(all_large, is_seen):
    side = torch.cuda.Stream()
    warns = contextlib.nullcontext() if is_seen else pytest.warns(RuntimeWarning, match="could not follow")
    with warns, capture(name="g") as _graph, label("block"):
        launch("old")
        event = torch.cuda.current_stream().record_event()
        launch("newer")
        with label("a"), torch.cuda.stream(side):
            (torch.cuda.Stream.wait_event if is_seen else unseen_wait)(side, event)
            launch("branch")
        with label("b"):
            launch("main")
        torch.cuda.current_stream().wait_stream(side)
    found = by_kernel(saved("g"))
    assert (found["branch"], found["main"]) == ("block/a" if is_seen else "block", "block/b")


def test_streams_that_fork_before_the_first_node(all_large):
    sides = [torch.cuda.Stream() for _ in range(2)]
    with capture(name="g") as _graph:
        for side in sides:
            side.wait_stream(torch.cuda.current_stream())
        for name, side in zip("abab", sides * 2, strict=True):
            with label(name), torch.cuda.stream(side):
                launch()
        for side in sides:
            torch.cuda.current_stream().wait_stream(side)
    assert paths(saved("g")) == list("abab")


@pytest.mark.parametrize(
    "test",
    [
        test_capture.test_a_label_entered_before_its_stream_joins,
        test_capture.test_a_second_thread_that_launches_into_the_capture,
        test_capture.test_two_threads_capture_at_once,
        test_capture.test_a_capture_whose_end_we_missed_is_not_touched_again,
        test_driver.test_programmatic_edges,
        lambda: test_capture.test_an_unrelated_thread_changes_nothing(torch.cuda.default_stream),
        lambda: test_capture.test_threads_that_launch_at_once_get_what_they_share(launch),
    ],
)
def test_what_holds_for_a_small_graph(all_large, test):
    test()


@pytest.mark.parametrize("order", ["reversed", "last two swapped"])
def test_nodes_out_of_order_are_refused_without_ids(all_large, order, monkeypatch):
    test_driver.test_nodes_out_of_order_are_refused(order, False, monkeypatch)


@pytest.mark.parametrize("calls", range(12))
def test_a_failing_call(all_large, calls):
    test_driver.test_a_failing_call_never_fails_the_capture_or_gives_a_wrong_label(calls)
