"""A file that merges the traces of several processes gives what those traces give side by side."""

import pytest

import graphlabel
from tests.read.test_nsight_real import own_figures, traces
from tests.support import ROOT, cpu, gpu, launch, warning_counts, write_trace

RANKS = (2, 3, 5)


def events_of(rank, device):
    """Every rank has the same correlations and times, but a label and durations of its own."""
    place = {"pid": 500 + rank, "tid": 500 + rank}
    events = [cpu("aten::mm", 990, 1, "cpu_op", **place), gpu("before the trace", 1, 995, rank, device=device)]
    for step in range(2):
        at, correlation = 1000 + 100 * step, 2 + step
        events += [cpu(f"on {rank}", at, 50, **place), launch(correlation, at + 10, "cudaGraphLaunch", **place)]
        events += [gpu(name, correlation, at + 20 * n, rank, device=device) for n, name in enumerate("ab", 1)]
    return events


def with_pids(spell):
    return lambda rank, events: [event | {"pid": spell(rank, event["pid"])} for event in events]


def with_offsets(rank, events):
    """As TraceLens merges: every id is moved by a multiple of the rank, which is noted in the args."""
    moved = []
    for event in events:
        args = {key: value + 1000 * rank if key == "correlation" else value for key, value in event["args"].items()}
        moved.append(event | {"pid": event["pid"] + 10_000 * rank, "args": args | {"rank": rank}})
    return moved


def with_names(rank, events):
    events = with_pids(lambda rank, pid: pid + 10_000 * rank)(rank, events)
    names = [{"ph": "M", "name": "process_name", "pid": e["pid"], "args": {"name": f"Rank {rank} x"}} for e in events]
    return events + names


def gpu_first(rank, events):
    return sorted(events, key=lambda event: event["cat"] != "kernel")


#: How a tool changes a rank's events, whether it states the rank, and whether the file may then be sorted by time.
TOOLS = {
    "SGLang": (with_pids(lambda rank, pid: f"[TP{rank:02d}-EP{rank:02d}] {pid}"), True, True),
    "rank in the pid": (with_pids(lambda rank, pid: f"rank{rank}: {pid}"), True, True),
    "rank in the name": (with_names, True, True),
    "offsets": (with_offsets, True, True),
    "one pid each": (with_pids(lambda rank, pid: rank), False, True),
    "suffix": (with_pids(lambda rank, pid: f"{pid}_{rank}"), False, False),
    "concatenated": (lambda rank, events: events, False, False),
    "GPU events first": (gpu_first, False, False),
}
MERGES = [(tool, by_time) for tool, (_, _, sortable) in TOOLS.items() for by_time in {False, sortable}]


def merged(tmp_path, tool, by_time=False, one_device=False):
    events = [event for rank in RANKS for event in TOOLS[tool][0](rank, events_of(rank, 0 if one_device else rank))]
    return write_trace(tmp_path / "t.json", sorted(events, key=lambda e: e.get("ts", 0)) if by_time else events)


EXPECTED = {(): (3, 1000 * sum(RANKS)), **{(f"on {rank}",): (4, 4000 * rank) for rank in RANKS}}


def test_a_file_that_is_sorted_by_time_is_not_cut_where_its_second_process_begins(tmp_path):
    """Each launches one graph, the first sooner. Their kernels then take turns in the file."""
    events = []
    for device, (pid, at) in enumerate([(500, 1000), (501, 1025)]):
        events.append(launch(pid, at, "cudaGraphLaunch", pid=pid, tid=pid))
        events += [gpu("k", pid, at + 10 * n, 1 + device, device=device) for n in range(1, 11)]
    found = traces(write_trace(tmp_path / "t.json", sorted(events, key=lambda event: event["ts"])))
    assert [trace.gpu.duration.tolist() for trace in found] == [[1000] * 10, [2000] * 10]


@pytest.mark.parametrize("one_device", [False, True])
@pytest.mark.parametrize(("tool", "by_time"), MERGES)
def test_each_process_is_a_rank(tmp_path, tool, by_time, one_device):
    path = merged(tmp_path, tool, by_time, one_device)
    found = traces(path)
    assert [trace.gpu.duration.tolist() for trace in found] == [[1000 * rank] * 5 for rank in RANKS]
    assert [trace.rank for trace in found] == (list(RANKS) if TOOLS[tool][1] else [None] * 3)
    summary = graphlabel.summarize(path)
    assert own_figures(summary) == EXPECTED
    assert "shared_correlation" not in warning_counts(summary)


@pytest.mark.parametrize("ending", [".json", ".pftrace"])
@pytest.mark.parametrize("tool", TOOLS)
def test_an_annotated_copy_keeps_the_ranks(tmp_path, tool, ending):
    graphlabel.annotate(merged(tmp_path, tool), tmp_path / f"copy{ending}")
    assert own_figures(graphlabel.summarize(tmp_path / f"copy{ending}")) == EXPECTED
    assert [t.rank for t in traces(tmp_path / f"copy{ending}")] == [t.rank for t in traces(tmp_path / "t.json")]


def test_with_no_evidence_the_file_stays_whole_and_nothing_is_guessed(tmp_path):
    summary = graphlabel.summarize(merged(tmp_path, "concatenated", by_time=True))
    assert own_figures(summary) == {(): (15, 5000 * sum(RANKS))}
    assert warning_counts(summary)["shared_correlation"] == 12


def test_a_process_without_gpu_work_is_no_rank(tmp_path):
    events = [e for rank in (0, 1) for e in TOOLS["SGLang"][0](rank, events_of(rank + 1, rank))]
    events.append(cpu("frontend", 900, 500, pid="[HTTP] 7"))
    assert [trace.rank for trace in traces(write_trace(tmp_path / "t.json", events))] == [0, 1]


@pytest.mark.parametrize(
    "tags",
    [
        ["TP00-PP00", "TP01-PP00", "TP00-PP01", "TP01-PP01"],
        ["TP00-DP00", "TP01-DP00", "TP02-DP01", "TP03-DP01"],
        ["TP00-DP00", "TP01-DP00", "TP00-DP01", "TP01-DP01"],
    ],
)
def test_sglangs_kinds_of_parallelism_give_one_rank(tmp_path, tags):
    events = [e for n, tag in enumerate(tags) for e in with_pids(lambda t, pid: f"[{t}] {pid}")(tag, events_of(1, n))]
    assert [trace.rank for trace in traces(write_trace(tmp_path / "t.json", events))] == [0, 1, 2, 3]


def test_the_stored_case():
    summary = graphlabel.summarize(ROOT / "tests/read/cases/merged_ranks.json")
    assert own_figures(summary) == {("decode",): (4, 30_000), ("sample",): (2, 8000)}
    assert ([row.rank for row in summary.ranks.files], [graph.replays for graph in summary.graphs]) == ([0, 1], [2])
