"""Every moment of a step has an owner. Times in made-up traces are in microseconds."""

import os
import random
import re
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import pytest

import graphlabel
from tests.analyse import reference
from tests.analyse.made_up import load_exactly
from tests.analyse.test_random_traces import Made
from tests.read.nsight_exports import Rows
from tests.support import cpu, gpu, launch, real_traces, shared, write_trace
from trace_tools.analyse.elapsed import sweep
from trace_tools.analyse.elapsed.activities import cpu_owners
from trace_tools.util import arrays

SEEDS = range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 40)))
ORDER = ["user_annotation", "python_function", "cpu_op", "Operator", "cuda_runtime", "cuda_driver", "Runtime"]


def cpu_rows(summary, steps=None):
    return {tuple(row["path"]): row["time_ns"] for row in (steps or summary.to_dict()["steps"])["cpu"]}


def under(rows, part):
    return sum(time for path, time in rows.items() if any(part in name for name in path))


def nanoseconds(event):
    start = int(Decimal(str(event["ts"])) * 1000)
    return start, start + int(Decimal(str(event["dur"])) * 1000)


def plain_cpu_rows(raw, threads):
    """For a trace with one device and `ProfilerStep`s: a stack that is kept by hand, read at every moment of a wait."""
    raw = [e for e in raw if e.get("ph") == "X"]
    calls = {e["args"].get("correlation"): nanoseconds(e) for e in raw if e["cat"] in ORDER[4:]}
    steps = [nanoseconds(e) for e in raw if e["name"].startswith("ProfilerStep#") and e["cat"] in ORDER]
    kernels = (e for e in raw if re.fullmatch("kernel|(gpu_)?mem(cpy|set)", e["cat"].lower()))
    ran = sorted((*nanoseconds(e), calls[e["args"]["correlation"]]) for e in kernels)
    begins = [min(start for start, _, call in ran if began <= call[0] <= ended) for began, ended in steps]
    changes, reach = [], ran[0][1]
    for start, end, call in ran[1:]:
        if min(begins) <= reach < start <= max(begins) and call[1] > reach:
            changes += [(reach, 0, "wait"), (start, -1, "run")]
        reach = max(reach, end)

    code = [e for e in raw if e["cat"] in ORDER and e["tid"] in threads and not e["name"].startswith("ProfilerStep#")]
    code.sort(key=lambda e: (nanoseconds(e)[0], e["cat"] in ORDER[4:], -nanoseconds(e)[1], ORDER.index(e["cat"])))
    for place, event in enumerate(code, 1):
        changes += [(time, place, event) for time in nanoseconds(event) if event["dur"]]
    rows, is_open, waiting, then = Counter(), {}, False, 0
    for now, place, event in sorted(changes, key=lambda change: change[:2]):
        if waiting:
            rows[is_open[max(is_open)][1] if is_open else ()] += Fraction(now - then, len(steps) - 1)
        then = now
        if place <= 0:
            waiting = event == "wait"
        elif not is_open.pop(place, None):
            start, end = nanoseconds(event)
            outer = [path for until, path in is_open.values() if until > start + (end - start) // 2]
            name = re.sub(r"^nn.Module: | at 0x\w+(?=>)", "", event["name"])
            is_open[place] = end, (*(outer[-1] if outer else ()), name)
    return +rows


def assert_close(found, expected):
    assert {path for path in {*found, *expected} if abs(found.get(path, 0) - expected.get(path, 0)) > 4} == set()


class Nested:
    """Random code that calls itself and launches kernels. Some of it runs on autograd's thread."""

    def __init__(self, seed):
        self.rng, self.raw, self.now, self.busy_until = random.Random(seed), [], 1000, 0
        for step in range(3):
            began = self.now
            self.kernel(1)
            self.body(1, 0)
            self.raw.append(cpu(f"ProfilerStep#{step}", began, self.now - began))
            self.now += 1

    def body(self, thread, depth):
        for _ in range(self.rng.randint(0, 4) if depth < 5 else 0):
            self.now += self.rng.choice([0, 1, 7])
            began, category, own = self.now, self.rng.choice(ORDER[:3]), thread
            name = self.rng.choice("fg") + category[0]
            if self.rng.random() < 0.3:
                self.kernel(thread)
                continue
            if thread == 1 and self.rng.random() < 0.15:
                name, category, own = "autograd::engine::evaluate_function: N", "cpu_op", 2
            self.raw.append(event := cpu(name, began, 0, category, tid=own))
            self.now += 1
            if own != thread:
                self.kernel(own)
            self.body(own, depth + 1)
            self.now += self.rng.choice([0, 2])
            event["dur"] = self.now - began

    def kernel(self, thread):
        start, lasts = max(self.now + 3, self.busy_until), self.rng.choice([1, 4, 30])
        self.raw += [launch(len(self.raw) + 1, self.now, tid=thread), gpu("k", len(self.raw) + 1, start, lasts)]
        self.now, self.busy_until = self.now + 2, start + lasts


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cpu_paths_of_random_programs(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "WINDOW", [1, 3, 16, 1 << 16][seed % 4])
    raw = Nested(seed).raw
    assert_close(cpu_rows(graphlabel.summarize(write_trace(tmp_path / "t.json", raw))), plain_cpu_rows(raw, {1, 2}))


@pytest.mark.parametrize("name", ["leimao_manual_eager", "loader_workers0"])
def test_the_cpu_paths_of_real_traces(name, monkeypatch):
    monkeypatch.setattr(sweep, "MOST_CPU_PATHS", 1 << 20)
    raw = load_exactly(shared(f"traces/{name}.json.gz"))["traceEvents"]
    threads = {event["tid"] for event in raw if event.get("name") == "cudaLaunchKernel"}
    assert_close(cpu_rows(graphlabel.summarize(shared(f"traces/{name}.json.gz"))), plain_cpu_rows(raw, threads))


def plain_wall_times(events, partial):
    """The mean over steps of each path's wall time in their windows."""
    own_start = {}
    for event in sorted(events, key=lambda event: (event.start, event.correlation, event.time)):
        before = [e.end for e in own_start if (e.device, e.stream) == (event.device, event.stream)]
        own_start[event] = max([event.start, *before])
    windows = list(reference.step_windows(events, partial))
    devices, wall = Counter(number for number, *_ in windows), Counter()
    for number, on_device, begin, end in windows:
        for now, then, running in reference.within(list(reference.moments(on_device)), begin, end):
            running = [event for event in running if own_start[event] <= now]
            kernels = [event for event in running if event.is_kernel]
            owners = [event for event in kernels if not event.is_comm] or kernels or running
            for event in owners:
                wall[event.path] += Fraction(then - now, len(owners) * devices[number] * len(devices))
    return wall


@pytest.mark.parametrize("seed", SEEDS)
def test_the_labels_of_random_traces(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "WINDOW", [1, 3, 16, 1 << 16][seed % 4])
    made, rng = Made(seed, tmp_path), random.Random(seed)
    kernels = {(e["ts"], e["dur"], e["pid"], e["name"]): e for e in made.raw if "stream" in e["args"]}
    for event in made.events:
        raw = kernels[event.start / 1000, event.time / 1000, event.device, event.name]
        event.correlation = raw["args"]["correlation"]
        event.stream = raw["tid"] = raw["args"]["stream"] = rng.choice([7, 8, 9])
    summary = graphlabel.summarize(write_trace(made.trace, made.raw), labels=made.labels)
    assert_close(summary.accounts["step"].labels, plain_wall_times(made.events, made.partial))


@pytest.mark.parametrize("row", real_traces())
def test_the_owners_add_up_on_every_real_trace(row):
    summary = graphlabel.summarize(shared("traces") / row["file"])
    info = summary.steps
    for steps in filter(lambda steps: steps and steps.elapsed, (info, *info.kinds, info.cycle)):
        account = summary.accounts[info.noun(steps)]
        assert account.elapsed == pytest.approx(steps.elapsed.mean_ns, abs=8)
        assert sum(row.time_ns for row in steps.cpu) == steps.idle.launch_ns + steps.idle.sync_ns
        assert sum(owner.time for owner in cpu_owners(account)) == pytest.approx(account.cpu.total())


def case(name, **options):
    return graphlabel.summarize(shared(f"cases/misleading/{name}.json.gz"), **options)


def test_a_lone_step_covers_its_range():
    summary = case("lone_step")
    assert round(summary.steps.elapsed.mean_ns, -4) == 1_200_000
    assert under(cpu_rows(summary), "decode_images") == 690_000
    assert "decode_images 690 µs" in " ".join(str(summary).split())


def test_the_end_of_a_lone_step_is_sync_only_inside_the_call(tmp_path):
    events = [cpu("ProfilerStep#0", 0.5, 99.5), launch(1, 5), gpu("k", 1, 10, 10), cpu("save", 40, 50)]
    summary = graphlabel.summarize(
        write_trace(tmp_path / "t.json", [*events, launch(2, 8, "cudaDeviceSynchronize", 15)])
    )
    assert (summary.steps.idle.sync_ns, summary.steps.idle.launch_ns) == (3_000, 9_500 + 77_000)
    assert cpu_rows(summary)["save",] == 50_000


def test_devices_that_take_turns_wait_for_each_other():
    idle = case("devices").steps.idle
    assert (idle.peer_ns, idle.sync_ns, idle.launch_ns, idle.blocked_ns) == (6_030_000, 20_000, 0, 0)


def test_a_device_that_is_hardly_used_is_named_and_not_averaged_in():
    summary = case("spare_device")
    assert (summary.steps.breakdown.compute_ns, summary.steps.devices, summary.steps.spare_devices) == (
        160_000,
        1,
        (1,),
    )
    assert "Device 1 is hardly used" in str(summary)
    assert case("spare_device", device=1).steps.breakdown.compute_ns == 1_000


def test_real_traces_name_what_the_cpu_does():
    rows = cpu_rows(graphlabel.summarize(shared("traces/loader_workers0.json.gz")))
    assert 32e6 < under(rows, "DataLoader") < 34e6 and 48e6 < sum(rows.values()) < 50e6
    rows = cpu_rows(graphlabel.summarize(shared("traces/ddp_resnet18.json.gz")))
    assert under(rows, "hipFree") > 0.9 * sum(rows.values()) > 1000 * under(rows, "aten::item")
    summary = graphlabel.summarize(shared("traces/vllm_nv_a.json.gz"))
    rows = cpu_rows(summary, next(kind for kind in summary.to_dict()["steps"]["kinds"] if kind["kind"] == "prefill"))
    assert under(rows, "aten::sort") > sum(rows.values()) / 2
    assert any(path[-1:] == ("Runtime Triggered Module Loading",) and "aten::sort" in path for path in rows)


@pytest.mark.parametrize(
    ("call", "copy", "waits"),
    [
        ("cudaMemcpy", "Memcpy DtoD (Device -> Device)", False),
        ("cudaMemcpyAsync", "Memcpy DtoD (Device -> Device)", False),
        ("cudaMemcpyAsync", "Memcpy HtoD (Pinned -> Device)", False),
        ("cudaMemcpy", "Memcpy HtoD (Pinned -> Device)", True),
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pageable)", True),
        ("hipMemcpyWithStream", "Memcpy DtoD (Device -> Device)", True),
    ],
)
def test_which_copies_synchronise(tmp_path, call, copy, waits):
    events = [launch(1, 5, call, 10), gpu(copy, 1, 10, 1, "gpu_memcpy"), launch(2, 50), gpu("k", 2, 55, 1)]
    idle = graphlabel.summarize(write_trace(tmp_path / "t.json", events)).steps.idle
    assert (idle.sync_ns, idle.launch_ns) == ((44_000, 0) if waits else (0, 44_000))


@pytest.mark.parametrize(("pause", "count"), [(1, "1 synchronisation,"), (30, "2 synchronisations,")])
def test_a_blocking_copy_and_the_wait_for_its_stream_count_once(tmp_path, pause, count):
    """`tensor.cpu()` makes both calls, one right after the other."""
    events = [cpu("ProfilerStep#0", 0.5, 800), launch(1, 1), gpu("k", 1, 3, 1), cpu("aten::to", 4, 50, "cpu_op")]
    events += [launch(2, 5, "cudaMemcpyAsync", 10), gpu("Memcpy DtoH (Device -> Pageable)", 2, 10, 1, "gpu_memcpy")]
    events += [launch(3, 15 + pause, "cudaStreamSynchronize", 2)]
    events += [event for n in range(4, 40) for event in (launch(n, 20 * n), gpu("k", n, 20 * n + 3, 1))]
    findings = graphlabel.summarize(write_trace(tmp_path / "t.json", events)).findings
    assert f"In its way: {count} by aten::to" in findings[0].message


def test_a_thread_with_nothing_open_waits_for_the_main_one_but_not_the_other_way_round(tmp_path):
    events = [cpu("ProfilerStep#0", 1, 199), launch(1, 1), gpu("k", 1, 3, 7), cpu("scatter", 20, 30)]
    events += [
        launch(2, 60, tid=2),
        gpu("k", 2, 62, 8),
        cpu("beside", 80, 100, tid=2),
        launch(3, 190),
        gpu("k", 3, 192, 8),
    ]
    rows = cpu_rows(graphlabel.summarize(write_trace(tmp_path / "t.json", events)))
    assert rows == {("scatter",): 30_000, ("cudaLaunchKernel",): 6_000, (): 140_000}


def test_small_paths_count_at_their_ancestor(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "MOST_CPU_PATHS", 3)
    events = [launch(1, 1), gpu("k", 1, 3, 7), cpu("a", 10, 80), cpu("big", 10, 50), cpu("small", 60, 5)]
    summary = graphlabel.summarize(write_trace(tmp_path / "t.json", [*events, launch(2, 90), gpu("k", 2, 92, 1)]))
    assert cpu_rows(summary) == {("a", "big"): 50_000, ("a",): 30_000, (): 2_000}


def test_nsight_names_os_calls_and_follows_backward(tmp_path):
    with Rows(tmp_path / "t.sqlite") as rows:
        rows.launched("k", 1, 100, 10)
        rows.range("checkpoint", 200, 900)
        rows.os_call("fwrite", 300, 800)
        rows.launched("k", 2, 1000, 10)
        rows.range("backward", 1100, 2000)
        rows.os_call("pthread_cond_wait", 1110, 1990)
        rows.tid = 101
        rows.add("ThreadNames", nameId=rows.string("pt_autograd_0"), globalTid=rows.global_tid)
        rows.os_call("pthread_cond_wait", 0, 1200)
        rows.launched("k", 3, 1500, 10)
    found = cpu_rows(graphlabel.summarize(tmp_path / "t.sqlite"))
    assert found.items() >= {("checkpoint", "fwrite"): 500, ("checkpoint",): 200, ("backward",): 403}.items()
    assert not under(found, "pthread_cond_wait")


def test_idle_shows_the_tree(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    text = str(graphlabel.summarize(shared("traces/loader_workers0.json.gz"), idle=True))
    assert re.search(r"the DataLoader +3[23]\.\d ms", text)
    assert re.search(r"enumerate\(DataLoader\)#_SingleProcessDataLoaderIter.__next__ +3[23]\.\d ms", text)
