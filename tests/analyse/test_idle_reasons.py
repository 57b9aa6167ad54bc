"""Why the GPU is idle, on seeded random traces against the plain reference. Times are in microseconds."""

import os
import random
from collections import Counter

import pytest

import graphlabel
from tests.analyse import reference
from tests.analyse.made_up import replay
from tests.analyse.reference import Call, Event
from tests.support import cpu, gpu, launch, write_trace
from trace_tools.util import arrays

#: On and beside each limit: 5 between the clocks, 50 for a stall, 1000 for a long wait.
PAUSES = [0, 0, 1, 2, 4, 5, 6, 20, 49, 50, 51, 999, 1000, 1001, 1500]


class Program:
    """Two threads take turns to launch work on two devices, and sometimes wait for it."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.raw, self.events, self.waits = [], [], []
        self.now, self.busy_until, self.correlation = 1000, [0, 0], 0
        for self.step in range(rng.randint(1, 4)):
            began = self.now
            for action in [self.kernel, *rng.choices([self.kernel, self.copy, self.replay, self.wait], k=8)]:
                self.now += 2 + rng.choice(PAUSES) * (rng.random() < 0.4)
                self.thread, self.device, self.label = rng.choice([1, 1, 2]), rng.choice([0, 0, 1]), rng.choice("abc")
                self.correlation += 1
                action()
            self.now += 2
            self.raw.append(cpu(f"ProfilerStep#{self.step}", began, self.now - began - 1))
            for event in self.events:
                event.step_range = event.step_range or (began * 1000, (self.now - 1) * 1000)
        rng.shuffle(self.raw)

    def call(self, lasts):
        self.raw.append(cpu(self.label, self.now - 0.5, lasts + 1, tid=self.thread))
        call = Call(self.now * 1000, (self.now + lasts) * 1000, self.thread)
        self.now += lasts
        return call

    def run(self, name):
        """Mostly after the device's earlier work, and sometimes beside it."""
        ready = max(self.now, self.busy_until[self.device] * (self.rng.random() < 0.85))
        start = ready + self.rng.choice(PAUSES)
        end = start + self.rng.choice([1, 3, 30, 200])
        self.busy_until[self.device] = max(self.busy_until[self.device], end)
        is_kernel = not name.startswith("Memcpy")
        self.events.append(Event(start * 1000, end * 1000, name, is_kernel, self.device, (self.label,), step=self.step))
        return self.events[-1]

    def record(self, event, kind):
        # Each has a stream of its own, as events of one stream cannot overlap.
        place = {"device": self.device, "stream": self.correlation}
        self.raw.append(gpu(event.name, self.correlation, event.start / 1000, event.time / 1000, kind, **place))

    def kernel(self):
        self.record(event := self.run("k"), "kernel")
        if len(self.events) > 1 and self.rng.random() < 0.15:
            event.step, event.path = None, ()
        else:
            self.raw.append(launch(self.correlation, self.now, tid=self.thread))
            event.launch = self.call(2)

    def copy(self):
        name = self.rng.choice(["Memcpy DtoH", "Memcpy DtoH", "Memcpy DtoD", "Memcpy HtoD (Pinned -> Device)"])
        self.record(event := self.run(name), "gpu_memcpy")
        lasts = self.rng.choice([1, event.end // 1000 - self.now])
        self.raw.append(launch(self.correlation, self.now, "cudaMemcpyAsync", lasts, tid=self.thread))
        event.launch = self.call(lasts)
        self.waits += [event.launch] * (event.launch.end >= event.end and name == "Memcpy DtoH")

    def replay(self):
        events = [self.run(f"k{node}") for node in range(3)]
        shown = [(node, event.name, event.start / 1000, event.time / 1000) for node, event in enumerate(events)]
        _, *kernels = replay(self.correlation, self.now, shown, device=self.device)
        self.raw += [launch(self.correlation, self.now, "cudaGraphLaunch", 7, tid=self.thread), *kernels]
        call = self.call(7)
        for event in events:
            event.replay, event.launch = self.correlation, call

    def wait(self):
        """It may seem to end a little before the GPU does."""
        lasts = max(self.busy_until[self.device] - self.now + self.rng.choice([-6, -5, 0, 3]), 1)
        self.raw.append(launch(self.correlation, self.now, "cudaStreamSynchronize", lasts, tid=self.thread))
        self.waits.append(self.call(lasts))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 40))))
def test_each_gap_has_the_reason_that_the_definition_gives(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "WINDOW", [1, 3, 16, 1 << 16][seed % 4])
    program = Program(seed)
    summary = graphlabel.summarize(write_trace(tmp_path / "t.json", program.raw), hide="(launch*").to_dict()
    reference.check_elapsed(summary, program.events, ())
    reference.check_idle(summary, program.events, program.waits)


def test_these_programs_have_every_reason():
    programs = map(Program, range(10))
    means = sum((reference.idle_figures(program.events, program.waits)[0] for program in programs), Counter())
    assert set(means) >= {*reference.REASONS, "long_waits_ns"}
