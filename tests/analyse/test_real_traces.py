"""Real traces against totals.tsv, the cases' answers, and the plain reference."""

from decimal import Decimal

import pytest

import graphlabel
from tests.analyse import reference
from tests.analyse.made_up import load_exactly
from tests.support import real_traces, shared
from trace_tools.attribute.load import Labelling, load


def nanoseconds(value):
    return int(Decimal(value) * 1000)


def check_against_reference(trace, labels=None):
    """Times, devices, names, launches and steps come from the file. Labels, nodes and loops are attribution's."""
    raw = load_exactly(trace)["traceEvents"]
    with load(trace, Labelling.of(labels, engine_steps=False), positions=True) as (_, labelled):
        pass
    spans = [(e, nanoseconds(e["ts"]), nanoseconds(e["dur"])) for e in raw if e.get("ph") == "X" and "dur" in e]
    calls = {
        e["args"]["correlation"]: (start, took)
        for e, start, took in reversed(spans)
        if e.get("cat") in ("cuda_runtime", "cuda_driver", "Runtime") and "correlation" in e.get("args", {})
    }
    steps = [
        (int(e["name"].partition("#")[2]), start, start + took)
        for e, start, took in spans
        if e["name"].startswith("ProfilerStep#") and e["cat"] != "gpu_user_annotation"
    ]
    events, correlations = [], []
    for row, position in enumerate(labelled.trace.gpu.position.tolist()):
        e = raw[position]
        start, path = nanoseconds(e["ts"]), labelled.paths.parts[labelled.path[row]]
        kernel, device = e["cat"].lower() == "kernel", e["args"].get("device", e["pid"])
        event = reference.Event(start, start + nanoseconds(e["dur"]), e["name"], kernel, device, path)
        event.stream = e["args"].get("stream", e["tid"])
        event.backward = bool(labelled.backward[row])
        correlations.append(e["args"].get("correlation"))
        if call := calls.get(correlations[-1]):
            around = (step for step in steps if step[1] <= call[0] + call[1] // 2 <= step[2])
            event.step, *event.step_range = next(around, [None])
        events.append(event)

    replays, launched = labelled.replays, {}
    for number, (launch, match) in enumerate(zip(replays.launch.tolist(), replays.match, strict=True)):
        rows = labelled.launches.rows(launch)
        if correlations[rows.start] in calls:
            launched[number] = calls[correlations[rows.start]]
        known = match and not match.scopes.graph.pinned and (match.node >= 0).all()
        deps = [node.deps for node in match.scopes.graph.nodes] if known else None
        for index, event in enumerate(events[rows]):
            event.replay, event.deps, event.node = number, deps, int(match.node[index]) if known else None
    if labelled.steps.unit == "inferred":
        for event, step in zip(events, labelled.launches.per_event(labelled.steps.of_launch).tolist(), strict=True):
            event.step = None if step < 0 else step
    elif all(event.step is None for event in events):
        for event in events:
            event.step = event.replay if len(replays.names) == 1 else 0

    every = "0-" if labelled.steps.warm_up.any() else None  # The reference knows of no warm-up.
    summary = graphlabel.summarize(
        trace, labels=labels, engine_steps=False, steps=every, per_step=True, per_replay=True
    )
    names = {number: replays.names[graph] for number, graph in enumerate(replays.graph)}
    reference.check(summary.to_dict(), events, names, set(replays.partial.nonzero()[0].tolist()), launched)
    return summary


@pytest.mark.parametrize("row", real_traces())
def test_totals_and_a_table_that_fits(row, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    summary = graphlabel.summarize(shared("traces") / row["file"], kernels=True)
    root = summary.labels[0]
    assert (root.events, root.time_ns, root.busy_ns) == (row["events"], row["time_ns"], row["busy_ns"])
    assert sum(kernel.time_ns for label in summary.labels for kernel in label.kernels or ()) == row["time_ns"]
    assert max(map(len, str(summary).splitlines())) <= 80


@pytest.mark.parametrize("row", real_traces(".json.gz"))
def test_every_figure(row):
    assert check_against_reference(shared("traces") / row["file"]).labels[0].events == row["events"]


@pytest.mark.parametrize(
    "trace, case",
    [
        ("traces/leimao_manual_graph.json.gz", "rtx5080"),
        ("cases/b200/with_ids.json.gz", "b200"),
        ("cases/b200/without_ids.json.gz", "b200"),
    ],
)
def test_every_figure_with_a_label_map(trace, case):
    summary = check_against_reference(shared(trace), shared(f"cases/{case}/labels.json"))
    assert summary.labels[0].critical_ns > 0.9 * summary.graphs[0].time_ns


def test_borrowed_labels_bring_the_same_calls_as_the_eager_run():
    eager, graph = shared("traces/leimao_manual_eager.json.gz"), shared("traces/leimao_manual_graph.json.gz")
    replayed = graphlabel.summarize(graph, labels=eager, hide="## graph.replay ##", steps="0-")
    calls = {row.path: row.calls for row in graphlabel.summarize(eager, modules=True).labels}
    assert calls.items() <= {row.path: row.calls for row in replayed.labels}.items()
