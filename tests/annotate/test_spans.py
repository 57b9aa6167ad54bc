"""Label spans, lanes and arrows, as Perfetto's engine sees them in both formats."""

import os
import random

import pytest

import graphlabel
from tests.annotate.engine import query_each
from tests.annotate.outputs import ARROWS, GPU_EVENTS, SPANS, annotated, arg, events_of, numbers, seen
from tests.support import cpu, gpu, graph, launch, write_map, write_trace
from trace_tools.model import markers


def replay(correlation, ts, *kernels):
    """A kernel is `(name, start, duration)` or `(name, start, duration, stream)`."""
    events = [
        gpu(name, correlation, start, dur, stream=stream[0] if stream else 7) for name, start, dur, *stream in kernels
    ]
    return [launch(correlation, ts, "cudaGraphLaunch"), *events]


def flow(phase, number, event):
    fields = {"ph": phase, "cat": "ac2g", "name": "ac2g", "id": number} | ({"bp": "e"} if phase == "f" else {})
    return fields | {key: event[key] for key in ("pid", "tid", "ts")}


def shown(tmp_path, events, *statements, graphs=(), **options):
    """The rows of each statement, which must be the same in both formats."""
    labels = write_map(tmp_path / "labels.json", *graphs) if graphs else None
    outputs = annotated(write_trace(tmp_path / "trace.json", events), tmp_path, labels=labels, **options)
    from_json, from_proto = seen(outputs, *statements)
    assert from_json == from_proto
    return from_json


def outline(spans):
    return [(s["name"], s["parent"], s["ts"] // 1000, (s["ts"] + s["dur"]) // 1000) for s in spans]


def test_spans_nest_from_ranges_through_the_replay_to_its_scopes(tmp_path):
    decode = graph("decode", [("a", "layer/attn"), ("b", "layer/mlp"), ("c", "layer"), ("d", "")], meta={"batch": 8})
    decode["scopes"][1]["meta"] = {"heads": 32}
    events = [
        cpu("serve", 100, 50),
        *replay(1, 110, ("a", 200, 10), ("b", 212, 20), ("c", 232, 3), ("d", 240, 5)),
        cpu("sample", 120, 10),
        launch(2, 122),
        gpu("argmax", 2, 250, 4),
    ]
    meta = f"select {arg('meta.heads')} heads, {arg('meta.batch')} batch from slice s where name in ('attn', 'decode')"
    spans, arrows, metas = shown(tmp_path, events, SPANS, ARROWS, meta + " order by depth", graphs=[decode])
    assert outline(spans) == [
        ("serve", None, 200, 254),
        ("decode", "serve", 200, 245),
        ("layer", "decode", 200, 235),
        ("attn", "layer", 200, 210),
        ("mlp", "layer", 212, 232),
        ("sample", "serve", 250, 254),
    ]
    assert [(s["kernels"], s["gpu_time_ns"] // 1000) for s in spans] == [
        (5, 42),
        (4, 38),
        (3, 33),
        (1, 10),
        (1, 20),
        (1, 4),
    ]
    assert spans[3]["path"] == "serve/layer/attn"
    assert {span["track"] for span in spans} == {"stream 7 labels"}
    assert [(arrow["source"], arrow["target"]) for arrow in arrows] == [("cudaGraphLaunch", "decode")]
    assert metas == [{"heads": None, "batch": 8}, {"heads": 32, "batch": None}]


def test_a_label_entered_twice_is_two_spans(tmp_path):
    twice = graph("g", [("a", "block"), ("b", "block")])
    twice["scopes"].append(twice["scopes"][0])
    twice["nodes"][1]["scope"] = 1
    events = [*replay(1, 10, ("a", 100, 10), ("b", 110, 10))]
    for n in (2, 3):
        events += [cpu("eager", 10 * n, 5), launch(n, 10 * n + 1), gpu("k", n, 100 + 10 * n, 10)]
    (spans,) = shown(tmp_path, events, SPANS, graphs=[twice])
    assert outline(spans)[1:] == [
        ("block", "g", 100, 110),
        ("block", "g", 110, 120),
        ("eager", None, 120, 130),
        ("eager", None, 130, 140),
    ]


def test_backward_work_has_spans_of_its_own(tmp_path):
    back = {"phase": "backward"}
    step = graph("g", [("f", "step/fc"), ("b", "step/fc", back), ("sgd", "step")])
    events = replay(1, 10, ("f", 100, 10), ("b", 110, 20), ("sgd", 130, 5))
    spans, kernels = shown(tmp_path, events, SPANS, GPU_EVENTS, graphs=[step])
    assert outline(spans)[1:] == [
        ("step", "g", 100, 135),
        ("fc", "step", 100, 110),
        ("fc (backward)", "step", 110, 130),
    ]
    assert [span["phase"] for span in spans[2:]] == ["forward", "backward"]
    assert [(k["label"], k["phase"], k["source"]) for k in kernels[:2]] == [
        ("step/fc", "forward", "structure"),
        ("step/fc", "backward", "structure"),
    ]


@pytest.mark.parametrize("keep_streams", [False, True])
def test_parallel_branches_get_tracks_of_their_own(tmp_path, keep_streams):
    fork = graph("g", [("a", "left/x"), ("b", "right/y", {"deps": []}), ("c", "left/x", {"deps": [0]})])
    events = replay(1, 10, ("a", 100, 10, 7), ("b", 105, 30, 20), ("c", 112, 10, 7))
    spans, kernels = shown(tmp_path, events, SPANS, GPU_EVENTS, graphs=[fork], keep_streams=keep_streams)
    second = "stream 20" if keep_streams else "stream 7 (2)"
    assert [(k["track"], k["stream"]) for k in kernels] == [("stream 7", 7), (second, 20), ("stream 7", 7)]
    labels = "stream 20 labels" if keep_streams else "stream 7 labels (2)"
    tracks = {span["name"]: span["track"] for span in spans if span["path"]}
    assert tracks == {"left": "stream 7 labels", "x": "stream 7 labels", "right": labels, "y": labels}


def test_hundreds_of_streams_fold_and_their_flows_follow(tmp_path):
    events, late = [], []
    for number in (1, 2):
        call, *kernels = replay(
            number, number, *((f"k{n}", 2000 * number + 5 * n, 8, 100 * number + n) for n in range(150))
        )
        call["dur"] = 0.5
        events += [call, flow("s", number, call)]
        for kernel in kernels:
            del kernel["args"]["stream"]
            events += [kernel, cpu("note", kernel["ts"], 8, "gpu_user_annotation", kernel["tid"], 0)]
            (late if kernel["ts"] % 2 else events).insert(-1, flow("f", number, kernel))
    tracks = "select count(distinct track_id) n from slice"
    kernels, arrows, (used,) = shown(tmp_path, events + late, GPU_EVENTS, ARROWS, tracks)
    assert [kernel["stream"] or 100 for kernel in kernels] == [*range(100, 250), *range(200, 350)]
    assert {kernel["track"] for kernel in kernels} == {"stream 100", "stream 100 (2)"}
    assert used["n"] == 7  # the thread, the replays, two lanes, and three for the profiler's ranges
    assert [a["target"] for a in arrows if a["category"] == "kernel"] == [kernel["name"] for kernel in kernels]


def test_a_profiler_range_that_cuts_a_kernel_moves_and_others_stay(tmp_path):
    notes = [cpu("cuts", 95, 10, "gpu_user_annotation", 7, 0), cpu("holds", 119, 12, "gpu_user_annotation", 7, 0)]
    events = [*notes, launch(1, 10), gpu("a", 1, 100, 10), launch(2, 20), gpu("b", 2, 120, 10)]
    (rows,) = shown(tmp_path, events, "select name, dur, depth from slice where ts > 90000 order by ts")
    assert [(row["name"], row["depth"]) for row in rows] == [("cuts", 0), ("a", 0), ("holds", 0), ("b", 1)]
    assert [e["tid"] == 7 for e in events_of(tmp_path / "annotated.json", "gpu_user_annotation")] == [False, True]


def test_tracks_that_perfetto_takes_for_one_lose_no_kernel(tmp_path):
    """In JSON, the tracks 0 and -1 of a process are the track that has the process's number."""
    wait = cpu("Context Sync", 95, 10, "cuda_sync", -1, 1)
    events = [wait, launch(1, 10), gpu("a", 1, 100, 10, stream=1, device=1)]
    events += [launch(2, 20), gpu("b", 2, 105, 10, stream=0, device=1)]
    (kernels,) = shown(tmp_path, events, GPU_EVENTS, keep_streams=True)
    assert [(k["name"], k["track"]) for k in kernels] == [("a", "stream 1"), ("b", "stream 0")]


def test_ops_source_lines_and_fused_origins_are_in_the_args(tmp_path):
    origin = {"op": "aten::mm", "shapes": [[8, 4], [4, 2]], "dtypes": ["half", "half"], "source": "net.py:12"}
    compiled = graph("g", [("mm", "fc", origin), ("triton", "mlp", {"fused": [["act"], ["norm", "a/b"]]})])
    events = [
        *replay(1, 10, ("mm", 100, 5), ("triton", 110, 5)),
        cpu("head", 20, 20),
        cpu(markers.fused_marker([["x"], []]), 21, 10, "cpu_op"),
        launch(2, 22),
        gpu("eager", 2, 120, 5),
    ]
    names = ("op", "shapes", "dtypes", "line", "fused[0]", "fused[1]")
    columns = ", ".join(f"{arg('label_' + name)} c{n}" for n, name in enumerate(names))
    (rows,) = shown(
        tmp_path, events, f"select {columns} from slice s where category = 'kernel' order by ts", graphs=[compiled]
    )
    assert [list(row.values()) for row in rows] == [
        ["aten::mm", "[8, 4], [4, 2]", "half, half", "net.py:12", None, None],
        [None, None, None, None, "mlp/act", "mlp/norm/a%2Fb"],
        [None, None, None, None, "head/x", "head"],
    ]


def test_hostile_labels_stay_one_label(tmp_path):
    names = ["=cmd()", "[red]", "a|b", "a/b", "100%d", 'q"\\', "\x1b[31m", "line\nbreak", "';drop table slice;--", "层"]
    events = []
    for n, name in enumerate(names, 1):
        events += [cpu(markers.label_marker(name), 10 * n, 5, "cpu_op"), launch(n, 10 * n + 1), gpu("k", n, 500 + n, 1)]
    annotated(write_trace(tmp_path / "trace.json", events), tmp_path)
    assert [span["name"] for span in events_of(tmp_path / "annotated.json", "graphlabel")] == names
    encoded = [name.replace("%", "%25").replace("/", "%2F") for name in names]
    assert [event["args"]["label"] for event in events_of(tmp_path / "annotated.json", "kernel")] == encoded
    as_json, as_proto = seen([tmp_path / "annotated.json", tmp_path / "annotated.pftrace"], GPU_EVENTS, SPANS)
    assert [kernel["label"] for kernel in as_proto[0]] == encoded
    assert [span["name"] for span in as_proto[1]] == names
    assert len({kernel["label"] for kernel in as_json[0]}) == len(as_json[1]) == len(names)


def test_times_beyond_a_float_lose_no_kernel_and_no_span(tmp_path):
    chance, at, lines = random.Random(5), 1712195495519689047, []
    template = '{"ph":"X","cat":"%s","name":"%s","pid":%d,"tid":7,"ts":%d.%03d,"dur":%d.%03d,"args":{"correlation":%d}}'
    for n in range(1, 60):
        duration = chance.randrange(1000, 9000)
        for cat, name, pid, start, length in (
            ("user_annotation", "inner", 9, 1712195495000000000 + n * 100_000, 50_000),
            ("cuda_runtime", "cudaLaunchKernel", 9, 1712195495000010000 + n * 100_000, 5000),
            ("kernel", "k", 0, at, duration),
        ):
            lines.append(template % (cat, name, pid, *divmod(start, 1000), *divmod(length, 1000), n))
        at += duration
    lines.append(template % ("user_annotation", "outer", 9, 1712195495000000, 0, 9000, 0, 0))
    (trace := tmp_path / "trace.json").write_text("[" + ",".join(lines) + "]")
    assert [warning.code for warning in graphlabel.annotate(trace, tmp_path / "a.json")] == ["coarse_times"]
    assert graphlabel.annotate(trace, tmp_path / "a.pftrace") == ()
    for kernels, spans in seen([tmp_path / "a.json", tmp_path / "a.pftrace"], GPU_EVENTS, SPANS):
        assert (len(kernels), len(spans)) == (59, 60)
        assert sum(kernel["dur"] for kernel in kernels) == at - 1712195495519689047


def random_trace(chance):
    """Ranges that may cross, and kernels that overlap and tie on crowded streams, in any order."""
    events = [cpu(f"r{n}", chance.randrange(1, 60), chance.randrange(0, 40)) for n in range(8)]
    for number in range(1, 25):
        many = chance.random() < 0.3
        events.append(launch(number, 4 * number, "cudaGraphLaunch" if many else "cudaLaunchKernel"))
        for n in range(chance.randrange(2, 6) if many else 1):
            place = {"stream": chance.randrange(4), "device": number % 2}
            events.append(gpu(f"k{number}.{n}", number, chance.randrange(200, 260), chance.randrange(0, 12), **place))
    chance.shuffle(events)
    return events


def test_random_schedules_lose_nothing(tmp_path):
    traces, outputs = [], []
    for seed in range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 12))):
        (folder := tmp_path / str(seed)).mkdir()
        trace = write_trace(folder / "trace.json", events := random_trace(random.Random(seed)))
        for output in annotated(trace, folder, keep_streams=seed % 3 == 0):
            assert numbers(graphlabel.summarize(output)) == numbers(graphlabel.summarize(trace))
            graphlabel.annotate(output, again := folder / f"again{output.suffix}", keep_streams=seed % 3 == 0)
            assert again.read_bytes() == output.read_bytes(), output
            traces.append(events)
            outputs.append(output)
    results = query_each(outputs, "select name, category, ts, dur from slice")
    for events, output, (rows,) in zip(traces, outputs, results, strict=True):
        # In JSON, Perfetto drops CPU ranges that cross, as it does in the input.
        wanted = [e for e in events if e["cat"] == "kernel" or output.suffix == ".pftrace"]
        wanted += events_of(output.with_suffix(".json"), "graphlabel")
        held = {(row["name"], row["category"], row["ts"], row["dur"]) for row in rows}
        assert {(e["name"], e["cat"], e["ts"] * 1000, e["dur"] * 1000) for e in wanted} - held == set(), output
