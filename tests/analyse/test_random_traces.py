"""Seeded random traces against the plain reference. The labels, steps and nodes are known from making the trace."""

import os
import random
from collections import Counter
from dataclasses import replace

import pytest

import graphlabel
from tests.analyse import reference
from tests.analyse.made_up import replay
from tests.analyse.reference import Event
from tests.support import cpu, gpu, graph, launch, write_map, write_trace
from trace_tools.util import arrays

KERNELS = ["gemm", "add", "ncclKernel"]


def random_label(rng):
    return tuple(rng.choice(["a", "b", "n.0", "n.1"]) for _ in range(rng.randint(0, 3)))


def random_graph(rng):
    """Nodes as `(name, path, deps)`."""
    serial = rng.random() < 0.3
    return [
        (
            rng.choice(KERNELS),
            random_label(rng),
            [n - 1][:n] if serial else sorted(rng.sample(range(n), min(n, rng.randint(0, 2)))),
        )
        for n in range(rng.randint(3, 12))
    ]


class Made:
    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.graphs = [random_graph(rng) for _ in range(2)]
        self.raw, self.events, self.replays = [], [], []
        self.longest = rng.choice([4_000, 9_000, 40_000])
        for correlation in range(1, rng.randint(8, 30)):
            now, step, around = 10 * correlation + 1000, (correlation - 1) // 4, random_label(rng)[:1]
            if correlation % 4 == 1:
                self.raw.append(cpu(f"ProfilerStep#{step}", now - 2, 39))
            self.raw += [cpu(name, now - 1, 5) for name in around]
            (self.replay if rng.random() < 0.6 or correlation == 1 else self.eager)(correlation, now, step, around)
        for event in self.events:
            event.step_range = ((1008 + 40 * event.step) * 1000, (1047 + 40 * event.step) * 1000)
        self.replays.sort(key=lambda made: min(event.start for event in made[0]))
        for number, (events, *_) in enumerate(self.replays):
            for event in events:
                event.replay = number
        self.names = {number: made[1] for number, made in enumerate(self.replays)}
        self.partial = {number for number, made in enumerate(self.replays) if made[2]}
        self.calls = {number: made[3] for number, made in enumerate(self.replays)}
        rng.shuffle(self.raw)
        self.trace = write_trace(folder / "trace.json", self.raw)
        maps = [
            graph(f"g{n}", [(name, "/".join(path), {"deps": deps}) for name, path, deps in nodes], exec_ids=[n + 1])
            for n, nodes in enumerate(self.graphs)
        ]
        self.labels = write_map(folder / "labels.json", *maps)

    def eager(self, correlation, now, step, around):
        rng = self.rng
        name, device = rng.choice([*KERNELS, "Memset"]), rng.randrange(2)
        start, time = (now + rng.randrange(9)) * 1000, rng.randrange(12) * 1000
        kind = "gpu_memset" if name == "Memset" else "kernel"
        self.raw += [launch(correlation, now), gpu(name, correlation, start / 1000, time / 1000, kind, device=device)]
        self.events.append(Event(start, start + time, name, kind == "kernel", device, around, step=step))

    def replay(self, correlation, now, step, around):
        rng, number = self.rng, self.rng.randrange(2)
        nodes, device, events = self.graphs[number], rng.randrange(2), []
        for node, (name, path, deps) in enumerate(nodes):
            # A kernel may start a little before the one that it depends on has ended.
            ready = max((max(events[dep].start, events[dep].end - 300) for dep in deps), default=now * 1000)
            start = ready + rng.randrange(1, 2000)
            end = start + rng.randrange(400, self.longest)
            events.append(Event(start, end, name, True, device, around + path, step=step, node=node))
            events[-1].deps = [deps for *_, deps in nodes]
        if partial := rng.random() < 0.15:
            del events[rng.randrange(len(events))]
        shown = [(event.node, event.name, event.start / 1000, event.time / 1000) for event in events]
        self.raw += replay(correlation, now, shown, graph_id=number + 1, device=device)
        self.events += events
        self.replays.append((events, f"g{number}", partial, (now * 1000, 2000)))

    def check(self, events, **options):
        summary = graphlabel.summarize(self.trace, labels=self.labels, per_step=True, per_replay=True, **options)
        reference.check(summary.to_dict(), events, self.names, self.partial, self.calls)
        return summary


@pytest.fixture(params=range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 40))))
def made(request, tmp_path, monkeypatch):
    # Small windows put the seams of the windowed code inside these small traces.
    monkeypatch.setattr(arrays, "WINDOW", [1, 3, 16, 1 << 16][request.param % 4])
    return Made(request.param, tmp_path)


def test_all_figures(made):
    summary = made.check(made.events)
    # Each launch enters its range once, and each scope of these graphs is entered once.
    launches = [events for events, *_ in made.replays] + [[e] for e in made.events if e.replay is None]
    calls = Counter(path for events in launches for path in {path for event in events for path in event.above})
    assert {row.path: row.calls for row in summary.labels[1:]} == {path: n for path, n in calls.items() if path}


def test_selections(made):
    some = made.rng.choice(made.replays)[0][0]
    for options, keep in [
        ({"steps": f"{some.step}-"}, lambda event: event.step >= some.step),
        ({"replays": f"0,{some.replay}"}, lambda event: event.replay in (0, some.replay)),
        ({"device": some.device}, lambda event: event.device == some.device),
        ({"graph": made.names[some.replay]}, lambda event: made.names.get(event.replay) == made.names[some.replay]),
    ]:
        made.check([replace(event, selected=keep(event)) for event in made.events], **options)


def test_other_trees(made):
    def folded(event):
        return tuple("n.*" if name.startswith("n.") else name for name in event.path)

    for options, path in [
        ({"fold": True}, folded),
        ({"by": "kernel"}, lambda event: (event.name, *event.path[::-1])),
        ({"by": "graph", "fold": True}, lambda e: (made.names.get(e.replay, "(outside graphs)"), *folded(e))),
    ]:
        events = [replace(event, path=path(event), selected=event.step != 1) for event in made.events]
        made.check(events, steps="0,2-", **options)
